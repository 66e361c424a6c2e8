// Checking, growing and trimming a dataset.
#include "data/mutex.h"
#include "data/tree.h"

namespace {

using namespace lz;

struct CheckDatasetConsistency {
  explicit CheckDatasetConsistency(Call call) : tree(call) {}

  void run(Call call) {
    const Fields fields(tree, call, 0);
    Position expected(tree.num_levels());
    fields.advance(expected, fields.end()[0]);
    for (int field = 0; field < tree.num_fields(); field++) {
      const int64_t rows = expected[tree.level_of(field)];
      LZ_REQUIRE(fields[field].dim(0) == rows, "field '", tree.names()[field], "' has ",
                 fields[field].dim(0), " rows, but the other fields call for ", rows);
    }
  }

  const Tree tree;
};

void check_appendable(Tensor field, Tensor rows) {
  LZ_REQUIRE(field.ndim() > 0 && rows.ndim() > 0, "cannot append ", rows, " to ", field,
             ": both must have rows");
  if (field.dim(0) == 0 || rows.dim(0) == 0) return;
  LZ_REQUIRE(lz_same_dtype(field.dtype(), rows.dtype()) &&
                 same_dims(field.shape().subspan(1), rows.shape().subspan(1)),
             "cannot append ", rows, " to ", field);
}

// Inputs from `first` on are the fields, then their new rows.
void append_rows(Call call, int first) {
  const int count = call.num_outputs();
  LZ_REQUIRE(call.num_inputs() - first == 2 * count,
             "expected a field and its new rows for each of ", count, " outputs, got ",
             call.num_inputs() - first, " tensors");
  // All or nothing: fields of unequal lengths would spoil the dataset.
  for (int i = 0; i < count; i++) {
    check_appendable(call.input(first + i), call.input(first + count + i));
  }
  for (int i = 0; i < count; i++) {
    const Tensor field = call.input(first + i), rows = call.input(first + count + i);
    const int64_t old_size = field.size(), added = rows.size();
    // An empty field takes the dtype and the width of its first rows.
    const MutableTensor grown = field.dim(0) == 0
                                    ? call.output(i, rows.dtype(), rows.shape())
                                    : call.resize_rows(i, first + i, field.dim(0) + rows.dim(0));
    if (added && grown.has_data())
      call.copy(grown, old_size, call.input(first + count + i), 0, added);
  }
}

void append_one(Call call) { append_rows(call, 0); }

void atomic_append(Call call) {
  if (call.input(0).has_data()) expect_mutex(call);
  append_rows(call, 1);
}

void trim_dataset(Call call) {
  const Tree tree(call);
  const Fields fields(tree, call, 0);
  const int64_t multiple = call.integer("multiple_of");
  LZ_REQUIRE(multiple > 0, "multiple_of must be positive, got ", multiple);
  const Position begin(tree.num_levels());
  Position end = begin;
  fields.advance(end, fields.end()[0] / multiple * multiple);
  const std::pair<const int64_t*, const int64_t*> run{begin.data(), end.data()};
  fields.output_rows({&run, 1});
}

}  // namespace

LZ_OPERATOR(check_dataset_consistency, "CheckDatasetConsistency(field, more...; strings fields)",
            "Fails unless the fields have the numbers of rows that their lengths call for.",
            LZ_CLASS(CheckDatasetConsistency));
LZ_ARRAY_OP(append, "Append(field, rows) -> grown",
            "Adds rows to the end. In place, its cost depends only on the new rows.",
            LZ_FUNCTION(append_one), .flags = LZ_ATOMIC);
LZ_ARRAY_OP(atomic_append, "AtomicAppend(mutex, field, rows, more...) -> grown, more_grown...",
            "Append for several fields as one step: first all the fields, then the rows of each.",
            LZ_FUNCTION(atomic_append), .flags = LZ_ATOMIC);
LZ_OPERATOR(trim_dataset,
            "TrimDataset(field, more...; strings fields, int multiple_of=1) "
            "-> trimmed, more_trimmed...",
            "Drops the last rows, so that their number is a multiple.", LZ_FUNCTION(trim_dataset));
