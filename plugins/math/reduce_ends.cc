// Sums and means over the first or the last axes.
#include "math/reduction.h"

namespace lz {
namespace {

enum class End { kFront, kBack };

// A tensor seen as `count` sequences of `length` elements.
struct Sequences {
  Sequences(Call call, End end, Dims shape) : kept(shape) {
    const int rank = kept.size();
    const int64_t axes = call.integer("num_reduce_dim");
    LZ_REQUIRE(axes >= 0 && axes <= rank, "num_reduce_dim is ", axes, ", but x has shape ", shape);
    for (int axis = 0; axis < rank; axis++) {
      const bool reduced = end == End::kFront ? axis < axes : axis >= rank - axes;
      int64_t& product = reduced ? length : count;
      LZ_REQUIRE(shape[axis] >= 0 && !__builtin_mul_overflow(product, shape[axis], &product),
                 "no tensor has shape ", shape);
      reduced ? static_cast<void>(kept[axis] = 1) : result.push_back(shape[axis]);
    }
    sequence_stride = end == End::kFront ? 1 : length;
    element_stride = end == End::kFront ? count : 1;
  }

  // How many elements of each sequence count.
  const int32_t* check_lengths(Tensor given) const {
    const int32_t* lengths = given.data<int32_t>("lengths");
    LZ_REQUIRE(given.size() == count, "lengths must have ", count, " elements, got ", given);
    for (int64_t i = 0; i < count; i++) {
      LZ_REQUIRE(lengths[i] >= 0 && lengths[i] <= length, "lengths[", i, "] is ", lengths[i],
                 ", outside [0, ", length, "]");
    }
    return lengths;
  }

  int64_t position(int64_t sequence, int64_t element) const {
    return sequence * sequence_stride + element * element_stride;
  }

  Shape kept, result;
  int64_t count = 1, length = 1, sequence_stride, element_stride;
};

void forward(Call call, End end, Reduction reduction) {
  const Tensor x = call.input(0);
  LZ_REQUIRE(x.is_plain(), "x must hold numbers, got ", x);
  const Sequences sequences(call, end, x.shape());
  const MutableTensor y = call.output(0, x.dtype(), sequences.result);
  if (call.num_inputs() == 1) {
    return reduce(call, reduction, {x.raw(), x.shape()}, y, sequences.kept);
  }
  const int32_t* lengths = sequences.check_lengths(call.input(1));
  dispatch_floating(x.dtype(), "x, with lengths,", [&]<class T>() {
    T* totals = y.data<T>();
    for (int64_t i = 0; i < sequences.count; i++) {
      double total = 0;
      for (int32_t j = 0; j < lengths[i]; j++) total += elements<T>(x)[sequences.position(i, j)];
      if (reduction == Reduction::kMean && lengths[i]) total /= lengths[i];
      totals[i] = static_cast<T>(total);
    }
  });
}

void backward(Call call, End end, Reduction reduction) {
  const Tensor dy = call.input(0), x = call.input(1);
  // Older nets pass the shape of x in its place.
  const bool is_shape = x.is<int64_t>() && x.ndim() == 1 && !dy.is<int64_t>();
  const Dims shape = is_shape ? Dims(elements<int64_t>(x.with_values()), x.size()) : x.shape();
  const Sequences sequences(call, end, shape);
  LZ_REQUIRE(dy.is_plain() && same_dims(dy.shape(), sequences.result),
             "dy must be numbers of shape ", Dims(sequences.result), ", got ", dy);
  const MutableTensor dx = call.output(0, dy.dtype(), shape);
  if (call.num_inputs() == 2) return spread(call, reduction, dy, sequences.kept, dx);
  const int32_t* lengths = sequences.check_lengths(call.input(2));
  dispatch_floating(dy.dtype(), "dy, with lengths,", [&]<class T>() {
    T* shares = dx.data<T>();
    std::memset(shares, 0, dx.bytes());
    for (int64_t i = 0; i < sequences.count; i++) {
      const T share = elements<T>(dy)[i] / (reduction == Reduction::kMean ? T(lengths[i]) : 1);
      for (int32_t j = 0; j < lengths[i]; j++) shares[sequences.position(i, j)] = share;
    }
  });
}

template <void (*function)(Call, End, Reduction), End kEnd, Reduction kReduction>
void bound(Call call) {
  function(call, kEnd, kReduction);
}

}  // namespace

#define LZ_REDUCE_END(name, doc, end, reduction)                                                 \
  LZ_ARRAY_OP(name, #name "(x, lengths?; int num_reduce_dim=1) -> y",                            \
              doc " num_reduce_dim axes. Element i of y takes only its first lengths[i] terms.", \
              LZ_FUNCTION(bound<forward, end, reduction>),                                       \
              .gradient = #name "Gradient(y.grad, x, lengths) -> x.grad");                       \
  LZ_ARRAY_OP(name##Gradient, #name "Gradient(dy, x, lengths?; int num_reduce_dim=1) -> dx",     \
              "The gradient of " #name ".", LZ_FUNCTION(bound<backward, end, reduction>))

LZ_REDUCE_END(ReduceFrontSum, "The sum over the first", End::kFront, Reduction::kSum);
LZ_REDUCE_END(ReduceFrontMean, "The mean over the first", End::kFront, Reduction::kMean);
LZ_REDUCE_END(ReduceBackSum, "The sum over the last", End::kBack, Reduction::kSum);
LZ_REDUCE_END(ReduceBackMean, "The mean over the last", End::kBack, Reduction::kMean);

}  // namespace lz
