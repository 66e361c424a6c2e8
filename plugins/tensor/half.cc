// Conversions to and from float16.
#include "common/operator.h"
#include "common/walk.h"

namespace lz {
namespace {

constexpr float kLargestHalf = 65504;

LZ_HOT void narrow(const float* __restrict x, Half* __restrict y, int64_t count, float limit) {
  for (int64_t i = 0; i < count; i++) {
    const float value = x[i] < -limit ? -limit : x[i];
    y[i].bits = Half(value > limit ? limit : value).bits;
  }
}

LZ_HOT void widen(const Half* __restrict x, float* __restrict y, int64_t count) {
  for (int64_t i = 0; i < count; i++) y[i] = x[i];
}

void float_to_half(Call call) {
  const Tensor x = call.input(0);
  const float* from = x.data<float>("x");
  const float limit = call.flag("clip") ? kLargestHalf : __builtin_inff();
  Half* to = call.output<Half>(0, x.shape());
  call.parallel_for(x.size(), kStreamGrain, [=](int64_t begin, int64_t end) {
    narrow(from + begin, to + begin, end - begin, limit);
  });
}

void half_to_float(Call call) {
  const Tensor x = call.input(0);
  const Half* from = x.data<Half>("x");
  float* to = call.output<float>(0, x.shape());
  call.parallel_for(x.size(), kStreamGrain, [=](int64_t begin, int64_t end) {
    widen(from + begin, to + begin, end - begin);
  });
}

}  // namespace

LZ_ARRAY_OP(float_to_half, "FloatToHalf(x; bool clip=false) -> y",
            "Rounds float32 to float16. With clip, large values stay finite.",
            LZ_FUNCTION(float_to_half), .gradient = "HalfToFloat(y.grad) -> x.grad");
LZ_ARRAY_OP(half_to_float, "HalfToFloat(x) -> y", "Converts float16 to float32.",
            LZ_FUNCTION(half_to_float), .gradient = "FloatToHalf(y.grad) -> x.grad");

}  // namespace lz
