#include "data/tree.h"

#include <algorithm>

namespace lz {

namespace {

constexpr std::string_view kLengths = "lengths";

bool is_lengths(std::string_view name) { return name == kLengths || name.ends_with(":lengths"); }

std::vector<std::string> field_names(Call call) {
  std::vector<std::string> names;
  for (const LzString& name : call.texts("fields")) names.emplace_back(name.data, name.size);
  return names;
}

}  // namespace

Tree::Tree(Call call) : Tree(field_names(call)) {}

Tree::Tree(std::vector<std::string> names) : names_(std::move(names)) {
  for (int field = 0; field < num_fields(); field++) {
    if (is_lengths(names_[field])) lengths_fields_.push_back(field);
  }
  for (int field = 0; field < num_fields(); field++) {
    int innermost = 0;
    for (int level = 1; level < num_levels(); level++) {
      const std::string_view lengths = names_[lengths_field_of(level)];
      if (lengths_field_of(level) == field ||
          !names_[field].starts_with(lengths.substr(0, lengths.size() - kLengths.size()))) {
        continue;
      }
      if (!innermost || lengths.size() > names_[lengths_field_of(innermost)].size()) {
        innermost = level;
      }
    }
    LZ_REQUIRE(!innermost || lengths_field_of(innermost) < field, "field '", names_[field],
               "' must come after '", names_[lengths_field_of(innermost)], "'");
    levels_.push_back(innermost);
  }
}

Fields::Fields(const Tree& tree, Call call, int first_input)
    : tree_(tree), call_(call), first_input_(first_input), end_(tree.num_levels(), INT64_MAX) {
  LZ_REQUIRE(call.num_inputs() - first_input == tree.num_fields(), "expected ", tree.num_fields(),
             " fields, got ", call.num_inputs() - first_input);
  for (int field = 0; field < tree.num_fields(); field++) {
    const Tensor values = (*this)[field];
    LZ_REQUIRE(values.ndim() > 0, "field '", tree.names()[field], "' must have rows, got ", values);
    int64_t& rows = end_[tree.level_of(field)];
    rows = std::min(rows, values.dim(0));
  }
}

void Fields::advance(Position& position, int64_t rows) const {
  if (rows == 0) return;
  const Position begin = position;
  position[0] += rows;
  for (int level = 1; level < tree_.num_levels(); level++) {
    const int field = tree_.lengths_field_of(level), outer = tree_.level_of(field);
    if (begin[outer] == position[outer]) continue;
    const char* name = tree_.names()[field].c_str();
    LZ_REQUIRE((*this)[field].ndim() == 1, name, " must have one axis, got ", (*this)[field]);
    const int32_t* lengths = (*this)[field].data<int32_t>(name);
    for (int64_t row = begin[outer]; row < position[outer]; row++) {
      LZ_REQUIRE(lengths[row] >= 0, name, " has the negative length ", lengths[row]);
      LZ_REQUIRE(lengths[row] <= end_[level] - position[level], name, " adds up to more than the ",
                 end_[level], " rows that its fields have");
      position[level] += lengths[row];
    }
  }
}

void Fields::output_rows(std::span<const std::pair<const int64_t*, const int64_t*>> runs) const {
  LZ_REQUIRE(call_.num_outputs() == tree_.num_fields(), "expected one output for each of ",
             tree_.num_fields(), " fields, got ", call_.num_outputs());
  for (int field = 0; field < tree_.num_fields(); field++) {
    const Tensor values = (*this)[field];
    const int level = tree_.level_of(field);
    Shape shape(values.shape());
    shape[0] = 0;
    for (const auto& [begin, end] : runs) {
      LZ_REQUIRE(0 <= begin[level] && begin[level] <= end[level] && end[level] <= values.dim(0),
                 "rows ", begin[level], " to ", end[level], " are outside field '",
                 tree_.names()[field], "', which has ", values.dim(0));
      shape[0] += end[level] - begin[level];
    }
    const MutableTensor batch = call_.output(field, values.dtype(), shape);
    const int64_t width = values.size_from(1);
    int64_t filled = 0;
    for (const auto& [begin, end] : runs) {
      const int64_t count = (end[level] - begin[level]) * width;
      call_.copy(batch, filled, values, begin[level] * width, count);
      filled += count;
    }
  }
}

}  // namespace lz
