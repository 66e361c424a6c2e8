// A dataset is one tensor per field. The names of the fields make them a tree: "a:lengths" says,
// for each row of its own level, how many rows the other fields under "a:" have.
#pragma once

#include <vector>

#include "common/operator.h"

namespace lz {

// One row number for each level. Level 0 is the top, and each lengths field opens another.
using Position = std::vector<int64_t>;

class Tree {
 public:
  explicit Tree(std::vector<std::string> names);
  // From the attribute "fields".
  explicit Tree(Call call);

  const std::vector<std::string>& names() const { return names_; }
  int num_fields() const { return static_cast<int>(names_.size()); }
  int num_levels() const { return static_cast<int>(lengths_fields_.size()) + 1; }
  int level_of(int field) const { return levels_[field]; }
  int lengths_field_of(int level) const { return lengths_fields_[level - 1]; }

 private:
  std::vector<std::string> names_;
  std::vector<int> levels_;
  std::vector<int> lengths_fields_;
};

// The last inputs of a call, as the fields of a tree.
class Fields {
 public:
  Fields(const Tree& tree, Call call, int first_input);

  Tensor operator[](int field) const { return call_.input(first_input_ + field); }
  // How many rows every field of each level has.
  const Position& end() const { return end_; }

  // Moves `position` on by `rows` top-level rows, which must exist.
  void advance(Position& position, int64_t rows) const;

  // Makes one output per field from runs of rows. Each is a pair of positions: begin and end.
  void output_rows(std::span<const std::pair<const int64_t*, const int64_t*>> runs) const;

 private:
  const Tree& tree_;
  Call call_;
  int first_input_;
  Position end_;
};

}  // namespace lz
