// Elementary functions that a compiler can vectorise: inline, with selects in place of branches.
//
// The float versions are within 3 units in the last place, treat infinities, NaN and subnormals as
// libm does, and give the same bits on every CPU. The double versions are libm's, so that one
// template serves both types.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace lz {

namespace detail {

// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1f;
constexpr float kLn2Low = 0x1.7f7d1cp-20f;

[[gnu::always_inline]] inline float power_of_two(int32_t exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

// e^x = 2^exponent * (1 + fraction)
struct SplitExponential {
  int32_t exponent;
  float fraction;

  [[gnu::always_inline]] explicit SplitExponential(float x) {
    // Floats of this size are spaced by 1, so adding it rounds to an integer in the low bits.
    constexpr float kRounder = 0x1.8p23f;
    const float shifted = x * 0x1.715476p0f + kRounder;
    const float n = shifted - kRounder;
    exponent = static_cast<int16_t>(std::bit_cast<uint32_t>(shifted));
    const float r = x - n * kLn2High - n * kLn2Low;
    const float r2 = r * r;
    const float tail = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720 + r * (1.0f / 5040));
    fraction = r + r2 * ((0.5f + r * (1.0f / 6)) + r2 * tail);
  }
};

// NaN passes through.
[[gnu::always_inline]] inline float clamp(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

}  // namespace detail

[[gnu::always_inline]] inline float exp(float x) {
  const detail::SplitExponential split(detail::clamp(x, -105.0f, 89.0f));
  // In two steps, because 2^exponent alone may be out of range while the result is not.
  const int32_t half = split.exponent >> 1;
  return (1.0f + split.fraction) * detail::power_of_two(half) *
         detail::power_of_two(split.exponent - half);
}

// e^x - 1, without the cancellation near zero.
[[gnu::always_inline]] inline float expm1(float x) {
  const detail::SplitExponential split(detail::clamp(x, -18.0f, 89.0f));
  const float half_scale = detail::power_of_two(split.exponent - 1);
  const float scaled = 2.0f * (half_scale * split.fraction + (half_scale - 0.5f));
  return std::fabs(x) < 0x1p-30f ? x : scaled;
}

[[gnu::always_inline]] inline float log(float x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr uint32_t kSqrtHalf = 0x3f3504f3;
  const bool subnormal = x < 0x1p-126f;
  const uint32_t offset = std::bit_cast<uint32_t>(subnormal ? x * 0x1p23f : x) - kSqrtHalf;
  // x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const float exponent =
      static_cast<float>(static_cast<int32_t>(offset) >> 23) - (subnormal ? 23.0f : 0.0f);
  const float f = std::bit_cast<float>((offset & 0x7fffff) + kSqrtHalf) - 1.0f;
  // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
  const float s = f / (2.0f + f);
  const float z = s * s;
  const float series = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
  float result =
      exponent * detail::kLn2High + (f - (s * (f - series) - exponent * detail::kLn2Low));
  result = x < kInfinity ? result : x;
  result = x == 0.0f ? -kInfinity : result;
  return x < 0.0f ? std::numeric_limits<float>::quiet_NaN() : result;
}

[[gnu::always_inline]] inline float tanh(float x) {
  const float grown = expm1(-2.0f * std::fabs(x));
  return std::copysign(grown / (grown + 2.0f), x);
}

[[gnu::always_inline]] inline float sigmoid(float x) {
  const float decayed = exp(-std::fabs(x));
  return (x < 0.0f ? decayed : 1.0f) / (1.0f + decayed);
}

inline double exp(double x) { return std::exp(x); }
inline double expm1(double x) { return std::expm1(x); }
inline double log(double x) { return std::log(x); }
inline double tanh(double x) { return std::tanh(x); }

inline double sigmoid(double x) {
  const double decayed = std::exp(-std::fabs(x));
  return (x < 0.0 ? decayed : 1.0) / (1.0 + decayed);
}

}  // namespace lz
