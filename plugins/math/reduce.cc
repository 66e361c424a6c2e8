// Reductions over chosen axes, and over all elements.
#include "math/reduction.h"

namespace lz {
namespace {

struct ReducedShapes {
  // No axes means all of them.
  ReducedShapes(Tensor x, Dims axes, bool keeps_axes) {
    uint64_t reduced = axes.empty() ? ~uint64_t{0} : 0;
    for (int64_t axis : axes) reduced |= uint64_t{1} << x.axis(axis);
    for (int axis = 0; axis < x.ndim(); axis++) {
      const bool stays = !(reduced >> axis & 1);
      kept.push_back(stays ? x.dim(axis) : 1);
      if (stays || keeps_axes) result.push_back(kept[axis]);
    }
  }
  ReducedShapes(Call call, Tensor x)
      : ReducedShapes(x, call.integers("axes"), call.flag("keepdims")) {}

  Shape kept, result;
};

void reduce_input(Call call, Reduction reduction, const ReducedShapes& shapes) {
  const Tensor x = call.input(0);
  LZ_REQUIRE(x.is_plain(), "x must hold numbers, got ", x);
  const MutableTensor y = call.output(0, x.dtype(), shapes.result);
  reduce(call, reduction, {x.raw(), x.shape()}, y, shapes.kept);
}

template <Reduction kReduction>
void reduce_axes(Call call) {
  reduce_input(call, kReduction, ReducedShapes(call, call.input(0)));
}

// Checks the inputs (dy, x, ...), and returns the shape of x with 1 on the reduced axes.
Shape check_gradient(Call call) {
  const Tensor dy = call.input(0), x = call.input(1);
  const ReducedShapes shapes(call, x);
  LZ_REQUIRE(
      x.is_plain() && lz_same_dtype(dy.dtype(), x.dtype()) && same_dims(dy.shape(), shapes.result),
      "dy must be numbers of the dtype of x, with shape ", Dims(shapes.result), " (dy: ", dy,
      ", x: ", x, ")");
  return shapes.kept;
}

template <Reduction kReduction>
void linear_gradient(Call call) {
  const Tensor dy = call.input(0), x = call.input(1);
  const Shape kept = check_gradient(call);
  spread(call, kReduction, dy, kept, call.output(0, x.dtype(), x.shape()));
}

void extremum_gradient(Call call) {
  const Tensor dy = call.input(0), x = call.input(1), y = call.input(2);
  const Shape strides = broadcast_strides(check_gradient(call));
  require_alike(dy, "dy", y, "y");
  Walk<1> walk;
  for (int axis = 0; axis < x.ndim(); axis++) walk.add_axis(x.dim(axis), {strides[axis]});
  dispatch_number(x.dtype(), "x", [&]<class T>() {
    T* dx = call.output<T>(0, x.shape());
    const auto where_chosen = [](T value, T chosen, T share) {
      return value == chosen ? share : 0;
    };
    call.parallel_for(walk.size(), kStreamGrain, [&](int64_t begin, int64_t end) {
      walk.for_each_run(begin, end, [&](int64_t position, const auto& offsets, int64_t count) {
        const T* values = elements<T>(x) + position;
        const T *chosen = elements<T>(y) + offsets[0], *shares = elements<T>(dy) + offsets[0];
        if (walk.step(0))
          return map_run(where_chosen, dx + position, count, values, chosen, shares);
        const auto repeated = [=, one = *chosen, share = *shares](T value) {
          return where_chosen(value, one, share);
        };
        map_run(repeated, dx + position, count, values);
      });
    });
  });
}

Reduction sum_or_mean(Call call) {
  return call.flag("average") ? Reduction::kMean : Reduction::kSum;
}

void sum_elements(Call call) {
  reduce_input(call, sum_or_mean(call), ReducedShapes(call.input(0), {}, false));
}

void sum_elements_gradient(Call call) {
  const Tensor x = call.input(0), dy = call.input(1);
  LZ_REQUIRE(x.is_plain() && lz_same_dtype(dy.dtype(), x.dtype()) && dy.size() == 1,
             "dy must be one number of the dtype of x (dy: ", dy, ", x: ", x, ")");
  const ReducedShapes shapes(x, {}, false);
  spread(call, sum_or_mean(call), dy, shapes.kept, call.output(0, x.dtype(), x.shape()));
}

}  // namespace

#define LZ_AXES "ints axes?, bool keepdims=true"
#define LZ_REDUCE(name, doc, reduction, backward)                                          \
  LZ_ARRAY_OP(name, #name "(x; " LZ_AXES ") -> y", doc " over axes, or over all of them.", \
              LZ_FUNCTION(reduce_axes<reduction>),                                         \
              .gradient = #name "Gradient(y.grad, x, y) -> x.grad");                       \
  LZ_ARRAY_OP(name##Gradient, #name "Gradient(dy, x, y; " LZ_AXES ") -> dx",               \
              "The gradient of " #name ".", LZ_FUNCTION(backward))

LZ_REDUCE(ReduceSum, "The sum", Reduction::kSum, linear_gradient<Reduction::kSum>);
LZ_REDUCE(ReduceMean, "The mean", Reduction::kMean, linear_gradient<Reduction::kMean>);
LZ_REDUCE(ReduceMax, "The largest element", Reduction::kMax, extremum_gradient);
LZ_REDUCE(ReduceMin, "The smallest element", Reduction::kMin, extremum_gradient);

LZ_ARRAY_OP(sum_elements, "SumElements(x; bool average=false) -> y",
            "The sum or mean of all elements, with no axes.", LZ_FUNCTION(sum_elements),
            .gradient = "SumElementsGradient(x, y.grad) -> x.grad");
LZ_ARRAY_OP(sum_elements_gradient, "SumElementsGradient(x, dy; bool average=false) -> dx",
            "The gradient of SumElements.", LZ_FUNCTION(sum_elements_gradient));

}  // namespace lz
