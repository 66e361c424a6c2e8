// Operators that change or merge the listed rows of a table.
#include <bit>

#include "optim/update.h"

namespace optim {
namespace {

void scatter_weighted_sum(lz::Call call) {
  LZ_REQUIRE(call.num_inputs() % 2 == 1, "every further tensor needs a weight, got ",
             call.num_inputs(), " inputs");
  const Rows rows(call, call.input(0), call.input(2));
  const int64_t width = rows.width();
  const float own_weight = call.input(1).scalar<float>("weight");
  lz::dispatch<float, double>(call.input(0).dtype(), "x", [&]<class T>() {
    for (int index = 3; index < call.num_inputs(); index += 2) {
      call.input(index).data<T>("slices");
      rows.require_one_row_each(call.input(index), "slices");
      call.input(index + 1).scalar<float>("the weight of slices");
    }
    T* table = call.update(0, 0).data<T>();
    for (int64_t entry = 0; own_weight != 1 && entry < rows.count(); entry++) {
      for_each(width, [=, row = table + rows[entry] * width](int64_t k) { row[k] *= own_weight; });
    }
    for (int index = 3; index < call.num_inputs(); index += 2) {
      const T* slice = call.input(index).data<T>("slices");
      const T weight = call.input(index + 1).scalar<float>("the weight of slices");
      vectorised([=] {
        for (int64_t entry = 0; entry < rows.count(); entry++) {
          T* row = table + rows[entry] * width;
          for_each(width, [=](int64_t k) { row[k] += weight * slice[entry * width + k]; });
        }
      });
    }
  });
}

void scatter_assign(lz::Call call) {
  const lz::Tensor slices = call.input(2);
  const Rows rows(call, call.input(0), call.input(1));
  rows.require_one_row_each(slices, "slices");
  LZ_REQUIRE(lz_same_dtype(slices.dtype(), call.input(0).dtype()), "slices must be ",
             call.input(0).dtype(), " like x, got ", slices);
  const lz::MutableTensor table = call.update(0, 0);
  for (int64_t entry = 0; entry < rows.count(); entry++) {
    call.copy(table, rows[entry] * rows.width(), slices, entry * rows.width(), rows.width());
  }
}

// Numbers the distinct indices in order of appearance, and returns how many there are.
template <class Index>
int64_t group_indices(lz::Call call, const Index* indices, int64_t count, int64_t* groups) {
  const int bits = std::bit_width(static_cast<uint64_t>(count)) + 1;
  const int64_t capacity = int64_t{1} << bits;
  int64_t* first_entry = call.scratch<int64_t>(capacity);
  std::fill_n(first_entry, capacity, -1);
  int64_t distinct = 0;
  for (int64_t entry = 0; entry < count; entry++) {
    uint64_t slot = static_cast<uint64_t>(indices[entry]) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (first_entry[slot] >= 0 && indices[first_entry[slot]] != indices[entry]) {
      slot = (slot + 1) & (capacity - 1);
    }
    if (first_entry[slot] < 0) first_entry[slot] = entry;
    groups[entry] = first_entry[slot] == entry ? distinct++ : groups[first_entry[slot]];
  }
  return distinct;
}

struct MergeSlices {
  explicit MergeSlices(lz::Call call) : averages(call.text("aggregator") == "mean") {
    LZ_REQUIRE(averages || call.text("aggregator") == "sum",
               "aggregator must be 'sum' or 'mean', got '", call.text("aggregator"), "'");
  }

  void run(lz::Call call) const {
    const lz::Tensor indices = call.input(0), slices = call.input(1);
    LZ_REQUIRE(slices.ndim() >= indices.ndim() &&
                   lz::same_dims(indices.shape(), slices.shape().first(indices.ndim())),
               "the shape of slices must start with that of indices, got ", slices, " and ",
               indices);
    const float* values = slices.data<float>("slices");
    const int64_t count = indices.size(), width = slices.size_from(indices.ndim());
    int64_t* groups = call.scratch<int64_t>(count);
    lz::Shape shape{0};
    lz::dispatch<int32_t, int64_t>(indices.dtype(), "indices", [&]<class Index>() {
      const Index* given = indices.data<Index>("indices");
      shape[0] = group_indices(call, given, count, groups);
      Index* distinct = call.output<Index>(0, shape);
      for (int64_t entry = 0; entry < count; entry++) distinct[groups[entry]] = given[entry];
    });
    for (int axis = indices.ndim(); axis < slices.ndim(); axis++) shape.push_back(slices.dim(axis));
    float* merged = call.output<float>(1, shape);
    int64_t* repeats = call.scratch<int64_t>(shape[0]);
    std::fill_n(merged, shape[0] * width, 0.0f);
    std::fill_n(repeats, shape[0], 0);
    for (int64_t entry = 0; entry < count; entry++, values += width) {
      repeats[groups[entry]]++;
      for_each(width,
               [=, row = merged + groups[entry] * width](int64_t k) { row[k] += values[k]; });
    }
    for (int64_t group = 0; averages && group < shape[0]; group++) {
      const float divisor = repeats[group];
      for_each(width, [=, row = merged + group * width](int64_t k) { row[k] /= divisor; });
    }
  }

  bool averages;
};

template <class T>
void sparse_normalize(lz::Call call) {
  const Rows rows(call, call.input(0), call.input(1));
  const double target = call.real("norm");
  const bool only_shrinks = call.flag("use_max_norm");
  LZ_REQUIRE(target >= 0, "norm must not be negative, got ", target);
  T* table = call.update(0, 0).data<T>("param");
  for (int64_t entry = 0; entry < rows.count(); entry++) {
    T* row = table + rows[entry] * rows.width();
    const double norm = std::sqrt(sum_of_squares(row, rows.width()));
    if (only_shrinks && norm <= target) continue;
    const float scale = target / (norm + 1e-12);
    for (int64_t k = 0; k < rows.width(); k++) row[k] = T(row[k] * scale);
  }
}

void sparse_lp_regularizer(lz::Call call) {
  const Rows rows(call, call.input(0), call.input(1));
  const float p = call.real("p"), strength = call.real("reg_lambda");
  LZ_REQUIRE(p == 1 || p == 2, "p must be 1 or 2, got ", p);
  LZ_REQUIRE(strength > 0 && strength < 1, "reg_lambda must be between 0 and 1, got ", strength);
  float* table = call.update(0, 0).data<float>("param");
  for (int64_t entry = 0; entry < rows.count(); entry++) {
    for_each(rows.width(), [=, row = table + rows[entry] * rows.width()](int64_t k) {
      row[k] -= p == 2 ? strength * row[k] : std::clamp(row[k], -strength, strength);
    });
  }
}

}  // namespace

#define NORMALIZE "(param, indices, grad?; bool use_max_norm=true, float norm=1.0) -> new_param"

LZ_ARRAY_OP(scatter_weighted_sum,
            "ScatterWeightedSum(x, weight, indices, slices, slices_weight, more...) -> y",
            "Scales the listed rows of x by weight, then adds weighted slices to them.",
            LZ_FUNCTION(scatter_weighted_sum));
LZ_ARRAY_OP(scatter_assign, "ScatterAssign(x, indices, slices) -> y",
            "Replaces the listed rows of x.", LZ_FUNCTION(scatter_assign));
LZ_OPERATOR(merge_slices,
            "MergeSlices(indices, slices; string aggregator=\"sum\") -> distinct, merged",
            "Sums or averages the rows of a sparse gradient that have the same index.",
            LZ_CLASS(MergeSlices));
LZ_ARRAY_OP(sparse_normalize, "SparseNormalize" NORMALIZE,
            "Scales the listed rows to a norm or, with use_max_norm, to at most that norm.",
            LZ_FUNCTION(sparse_normalize<float>));
LZ_ARRAY_OP(float16_sparse_normalize, "Float16SparseNormalize" NORMALIZE,
            "SparseNormalize for a float16 table.", LZ_FUNCTION(sparse_normalize<lz::Half>));
LZ_ARRAY_OP(sparse_lp_regularizer,
            "SparseLpRegularizer(param, indices, grad?; float p=2.0, float reg_lambda=1e-5) "
            "-> new_param",
            "Shrinks the listed rows by an L1 or L2 penalty.", LZ_FUNCTION(sparse_lp_regularizer));

}  // namespace optim
