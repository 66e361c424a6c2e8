// Fills with random numbers.
#include <numbers>

#include "common/random.h"
#include "common/vector_math.h"
#include "tensor/fill.h"

namespace lz {
namespace {

// The top 24 bits, as a float in [0, 1).
float unit_interval(uint64_t bits) { return static_cast<int32_t>(bits >> 40) * 0x1p-24f; }

// sin(x) for x within pi/2 of 0, by its series. Unlike libm's it vectorises, and gives the same
// bits on every machine.
[[gnu::always_inline]] inline float central_sine(float x) {
  const float z = x * x;
  const float tail = 1.0f / 5040 - z * (1.0f / 362880 - z * (1.0f / 39916800));
  return x - x * z * (1.0f / 6 - z * (1.0f / 120 - z * tail));
}

template <class T, class Draw>
LZ_HOT void draw_run(Draw draw, uint64_t seed, uint64_t position, T* y, int64_t count) {
  for (int64_t i = 0; i < count; i++) y[i] = draw(random_bits(seed, position + i));
}

// Each run goes on where the last one stopped.
class RandomFill {
 public:
  explicit RandomFill(Call call) : shape_(call), seed_(call.seed()) {}

 protected:
  // Sets each element to draw(64 random bits).
  template <class T, class Draw>
  void fill(Call call, MutableTensor y, Draw draw) {
    T* to = y.data<T>();
    call.parallel_for(y.size(), kStreamGrain / 4, [&](int64_t begin, int64_t end) {
      draw_run(draw, seed_, drawn_ + begin, to + begin, end - begin);
    });
    drawn_ += y.size();
  }

  void fill_uniform(Call call, MutableTensor y, double low, double high) {
    fill<float>(call, y, [=](uint64_t bits) {
      return static_cast<float>(low + (high - low) * unit_interval(bits));
    });
  }

  // The Box-Muller transform, with the radius from the low bits and the angle from the high.
  void fill_normal(Call call, MutableTensor y, float mean, float deviation) {
    fill<float>(call, y, [=](uint64_t bits) __attribute__((always_inline)) {
      const float above_zero = (static_cast<int32_t>(bits & INT32_MAX) + 1.0f) * 0x1p-31f;
      const float angle = std::numbers::pi_v<float> * (unit_interval(bits) - 0.5f);
      return mean + deviation * std::sqrt(-2 * lz::log(above_zero)) * central_sine(angle);
    });
  }

  FillShape shape_;

 private:
  uint64_t seed_, drawn_ = 0;
};

template <class T>
struct UniformFill : RandomFill {
  using RandomFill::RandomFill;

  void run(Call call) {
    LZ_REQUIRE(call.num_inputs() != 2, "give both low and high as inputs, or neither");
    const bool from_inputs = call.num_inputs() == 3;
    const double low =
        from_inputs ? call.input(1).with_values().scalar<T>("low") : call.real("min");
    const double high = from_inputs ? call.input(2).scalar<T>("high") : call.real("max");
    for (const double bound : {low, high}) {
      LZ_REQUIRE(
          bound >= std::numeric_limits<T>::lowest() && bound <= std::numeric_limits<T>::max(),
          "min and max must be finite values of ", dtype_of<T>(), ", got ", bound);
    }
    Shape shape = shape_(call);
    if (low > high) {
      LZ_REQUIRE(from_inputs && shape.size(), "min ", low, " is above max ", high);
      shape[0] = 0;
    }
    const MutableTensor y = call.output(0, dtype_of<T>(), shape);
    if constexpr (std::is_integral_v<T>) {
      // Scaling 64 bits down to at most 2^32 choices leaves a bias below 2^-32.
      const auto first = static_cast<int64_t>(low);
      const __uint128_t choices = static_cast<int64_t>(high) - first + 1;
      fill<T>(call, y, [=](uint64_t bits) {
        return static_cast<T>(first + static_cast<int64_t>(bits * choices >> 64));
      });
    } else {
      fill_uniform(call, y, low, high);
    }
  }
};

struct GaussianFill : RandomFill {
  using RandomFill::RandomFill;

  void run(Call call) {
    const double deviation = call.real("std");
    LZ_REQUIRE(deviation >= 0, "std must not be negative, got ", deviation);
    fill_normal(call, call.output(0, LZ_FLOAT32, shape_(call)),
                static_cast<float>(call.real("mean")), static_cast<float>(deviation));
  }
};

// The number of elements for each index of an axis.
double fan(Tensor y, int axis) {
  LZ_REQUIRE(y.ndim() > axis, "shape must have at least ", axis + 1, " axes, got ", y.shape());
  return y.size() ? static_cast<double>(y.size() / y.dim(axis)) : 1;
}

struct XavierFill : RandomFill {
  using RandomFill::RandomFill;

  void run(Call call) {
    const MutableTensor y = call.output(0, LZ_FLOAT32, shape_(call));
    const double limit = std::sqrt(3 / fan(y, 0));
    fill_uniform(call, y, -limit, limit);
  }
};

struct MsraFill : RandomFill {
  using RandomFill::RandomFill;

  void run(Call call) {
    const MutableTensor y = call.output(0, LZ_FLOAT32, shape_(call));
    fill_normal(call, y, 0, static_cast<float>(std::sqrt(2 / fan(y, 1))));
  }
};

}  // namespace

#define LZ_BOUNDS_DOC " The inputs low and high replace them; if low is above high, y has no rows."

LZ_ARRAY_OP(uniform_fill,
            "UniformFill(like?, low?, high?; float min=0, float max=1, " LZ_FILL_ATTRIBUTES
            ") -> y",
            "Uniform float32 between min and max." LZ_BOUNDS_DOC LZ_FILL_DOC,
            LZ_CLASS(UniformFill<float>), .gradient = "none");
LZ_ARRAY_OP(uniform_int_fill,
            "UniformIntFill(like?, low?, high?; int min=0, int max=1, " LZ_FILL_ATTRIBUTES ") -> y",
            "Uniform int32 from min to max, both included." LZ_BOUNDS_DOC LZ_FILL_DOC,
            LZ_CLASS(UniformFill<int32_t>), .gradient = "none");
LZ_ARRAY_OP(gaussian_fill,
            "GaussianFill(like?; float mean=0, float std=1, " LZ_FILL_ATTRIBUTES ") -> y",
            "Normally distributed float32." LZ_FILL_DOC, LZ_CLASS(GaussianFill),
            .gradient = "none");
LZ_ARRAY_OP(xavier_fill, "XavierFill(like?; " LZ_FILL_ATTRIBUTES ") -> y",
            "Uniform float32 within sqrt(3 / n) of 0, where n is size / shape[0]." LZ_FILL_DOC,
            LZ_CLASS(XavierFill), .gradient = "none");
LZ_ARRAY_OP(msra_fill, "MSRAFill(like?; " LZ_FILL_ATTRIBUTES ") -> y",
            "Normal float32 of variance 2 / n, where n is size / shape[1]." LZ_FILL_DOC,
            LZ_CLASS(MsraFill), .gradient = "none");

}  // namespace lz
