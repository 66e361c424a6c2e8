#include "math/broadcast.h"

namespace lz {
namespace {

int64_t alignment_axis(Call call) {
  const int64_t axis = call.integer("axis");
  const std::string_view letter = call.text("axis_str"), order = call.text("order");
  if (letter.empty()) return axis;
  LZ_REQUIRE(axis == -1, "give axis or axis_str, not both");
  const size_t position = order.find(letter);
  LZ_REQUIRE(letter.size() == 1 && position != order.npos, "axis_str must be one letter of '",
             order, "', got '", letter, "'");
  return static_cast<int64_t>(position);
}

Shape padded(Dims shape, int before, int rank) {
  Shape result;
  for (int axis = 0; axis < rank; axis++) {
    const bool inside = axis >= before && axis - before < static_cast<int>(shape.size());
    result.push_back(inside ? shape[axis - before] : 1);
  }
  return result;
}

}  // namespace

Shape align_within(Call call, Tensor a, Tensor b) {
  if (b.size() == 1) return padded({}, 0, a.ndim());
  const int spare = a.ndim() - b.ndim();
  const int64_t given = alignment_axis(call), first = given == -1 ? spare : given;
  LZ_REQUIRE(first >= 0 && first <= spare, "b does not fit within a at axis ", given,
             " (a: ", a.shape(), ", b: ", b.shape(), ")");
  const Shape aligned = padded(b.shape(), static_cast<int>(first), a.ndim());
  for (int axis = 0; axis < a.ndim(); axis++) {
    LZ_REQUIRE(aligned[axis] == a.dim(axis) || aligned[axis] == 1, "b does not match a from axis ",
               first, " (a: ", a.shape(), ", b: ", b.shape(), ")");
  }
  return aligned;
}

Broadcast::Broadcast(Call call, Tensor first, Tensor second) {
  LZ_REQUIRE(lz_same_dtype(first.dtype(), second.dtype()), "a and b must have one dtype, got ",
             first, " and ", second);
  if (same_dims(first.shape(), second.shape())) {
    a = b = c = first.shape();
  } else if (call.flag("broadcast")) {
    a = c = first.shape();
    b = align_within(call, first, second);
  } else {
    LZ_REQUIRE(alignment_axis(call) == -1, "axis and axis_str need broadcast=1");
    const int rank = std::max(first.ndim(), second.ndim());
    a = padded(first.shape(), rank - first.ndim(), rank);
    b = padded(second.shape(), rank - second.ndim(), rank);
    for (int axis = 0; axis < rank; axis++) {
      LZ_REQUIRE(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "shapes ", first.shape(),
                 " and ", second.shape(), " do not broadcast");
      c.push_back(a[axis] == 1 ? b[axis] : a[axis]);
    }
  }
}

void combine(Call call, const Kernel& kernel, Operand a, Operand b, void* c, Dims shape) {
  const Shape a_strides = broadcast_strides(a.shape), b_strides = broadcast_strides(b.shape);
  Walk<2> walk;
  for (int axis = 0; axis < a_strides.size(); axis++) {
    walk.add_axis(shape[axis], {a_strides[axis], b_strides[axis]});
  }
  const Repeat repeat = walk.step(0) == walk.step(1) ? Repeat::kNeither
                        : walk.step(0) == 0          ? Repeat::kFirst
                                                     : Repeat::kSecond;
  const int64_t input_bytes = kernel.input_bytes, result_bytes = kernel.result.bits / 8;
  call.parallel_for(walk.size(), kStreamGrain, [&](int64_t begin, int64_t end) {
    walk.for_each_run(begin, end, [&](int64_t position, const auto& offsets, int64_t count) {
      kernel.run(static_cast<const char*>(a.data) + offsets[0] * input_bytes,
                 static_cast<const char*>(b.data) + offsets[1] * input_bytes,
                 static_cast<char*>(c) + position * result_bytes, count, repeat);
    });
  });
}

void run_broadcast(Call call, const Kernel& kernel) {
  const Tensor a = call.input(0), b = call.input(1);
  // Scaling by one number is common, and its result is the same under either rule.
  if (b.size() == 1 && b.ndim() <= a.ndim() && a.size() <= kStreamGrain &&
      lz_same_dtype(a.dtype(), b.dtype())) {
    const MutableTensor c = call.output(0, kernel.result, a.shape());
    return kernel.run(a.raw(), b.raw(), c.raw(), a.size(), Repeat::kSecond);
  }
  const Broadcast shapes(call, a, b);
  const MutableTensor c = call.output(0, kernel.result, shapes.c);
  combine(call, kernel, {a.raw(), shapes.a}, {b.raw(), shapes.b}, c.raw(), shapes.c);
}

}  // namespace lz
