// Local response normalisation, across channels.
#include "common/vector_math.h"
#include "nn/layout.h"

namespace lz::nn {
namespace {

// The pixels that are normalised together, few enough to keep their sums on the stack.
constexpr int64_t kSpan = 512;

struct Formula {
  int64_t size;
  double alpha, beta, bias;

  // A channel's neighbours. An even size has one more after it than before.
  int64_t before() const { return (size - 1) / 2; }
  int64_t after() const { return size / 2; }
};

// Some pixels of all the channels of one image.
struct Span {
  int64_t offset, count, channels, plane_size;

  int64_t at(int64_t channel) const { return offset + channel * plane_size; }

  // sums[i] = the sum of term(element) over the channels from `before` below to `after` above.
  template <class T, class Term>
  [[gnu::always_inline]] void sum_around(int64_t channel, int64_t before, int64_t after,
                                         T* __restrict sums, Term term) const {
    std::fill_n(sums, count, T{0});
    const int64_t last = std::min(channel + after, channels - 1);
    for (int64_t other = std::max<int64_t>(channel - before, 0); other <= last; other++) {
      for (int64_t i = 0, first = at(other); i < count; i++) sums[i] += term(first + i);
    }
  }
};

template <class T>
LZ_HOT void compute_scale(Formula formula, Span span, const T* x, T* scale) {
  const T bias = T(formula.bias), weight = T(formula.alpha / formula.size);
  for (int64_t channel = 0; channel < span.channels; channel++) {
    T* sums = scale + span.at(channel);
    span.sum_around(channel, formula.before(), formula.after(), sums,
                    [&](int64_t i) { return x[i] * x[i]; });
    for (int64_t i = 0; i < span.count; i++) sums[i] = bias + weight * sums[i];
  }
}

// result = values / scale ^ beta
template <class T>
LZ_HOT void divide_by_power(Span span, const T* values, const T* scale, T beta, T* result) {
  for (int64_t channel = 0; channel < span.channels; channel++) {
    const int64_t begin = span.at(channel), end = begin + span.count;
    if (beta == T(0.75)) {  // Nearly every model's choice, and two roots cost less than a power.
      for (int64_t i = begin; i < end; i++) {
        const T root = std::sqrt(scale[i]);
        result[i] = values[i] / (root * std::sqrt(root));
      }
    } else {
      for (int64_t i = begin; i < end; i++) {
        result[i] = values[i] * (beta == 0 ? 1 : lz::exp(-beta * lz::log(scale[i])));
      }
    }
  }
}

// Subtracts what x does to its neighbours through their scales. `pull` is y * y_grad / scale.
template <class T>
LZ_HOT void subtract_neighbours(Formula formula, Span span, const T* x, const T* pull, T* x_grad) {
  const T weight = T(2 * formula.alpha * formula.beta / formula.size);
  T sums[kSpan];
  for (int64_t channel = 0; channel < span.channels; channel++) {
    span.sum_around(channel, formula.after(), formula.before(), sums,
                    [&](int64_t i) { return pull[i]; });
    for (int64_t i = 0, first = span.at(channel); i < span.count; i++) {
      x_grad[first + i] -= weight * x[first + i] * sums[i];
    }
  }
}

class Lrn {
 public:
  explicit Lrn(Call call)
      : layout_(call),
        formula_{call.integer("size"), call.real("alpha"), call.real("beta"), call.real("bias")} {
    LZ_REQUIRE(formula_.size >= 1 && formula_.size <= INT32_MAX, "size must be from 1 to ",
               INT32_MAX, ", got ", formula_.size);
  }

  void run(Call call) const {
    const Tensor input = call.input(0);
    require_channels(input);
    dispatch_real(input, "x", [&]<class T>() {
      const T* x = layout_.read<T>(call, input, "x");
      // Without an output of its own, the scale is kept in y until it is used.
      T* scale = nullptr;
      if (call.num_outputs() == 2) {
        layout_.write<T>(call, 1, input.shape(), [&](T* values) {
          scale = values;
          for_each_span(call, input, [&](Span span) { compute_scale(formula_, span, x, scale); });
        });
      }
      layout_.write<T>(call, 0, input.shape(), [&](T* y) {
        for_each_span(call, input, [&](Span span) {
          if (!scale) compute_scale(formula_, span, x, y);
          divide_by_power(span, x, scale ? scale : y, T(formula_.beta), y);
        });
      });
    });
  }

 protected:
  // x is not empty.
  template <class Body>
  void for_each_span(Call call, Tensor x, Body body) const {
    const int64_t channels = layout_.channels(x.shape()), size = layout_.plane_size(x.shape());
    const int64_t spans = divide_up(size, kSpan);
    const int64_t grain = grain_for(channels * std::min(size, kSpan)) / 8 + 1;
    call.parallel_for(x.dim(0) * spans, grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; index++) {
        const int64_t pixel = index % spans * kSpan;
        body(Span{index / spans * channels * size + pixel, std::min(kSpan, size - pixel), channels,
                  size});
      }
    });
  }

  Layout layout_;
  Formula formula_;
};

struct LrnGradient : Lrn {
  using Lrn::Lrn;

  void run(Call call) const {
    const Tensor input = call.input(0);
    require_channels(input);
    dispatch_real(input, "x", [&]<class T>() {
      const T* x = layout_.read<T>(call, input, "x");
      const T* y = layout_.read<T>(call, call.input(1), "y", input.shape());
      const T* y_grad = layout_.read<T>(call, call.input(2), "y_grad", input.shape());
      layout_.write<T>(call, 0, input.shape(), [&](T* x_grad) {
        T* scale = call.scratch<T>(input.size());
        for_each_span(call, input, [&](Span span) {
          compute_scale(formula_, span, x, scale);
          divide_by_power(span, y_grad, scale, T(formula_.beta), x_grad);
          T* pull = scale;
          for (int64_t channel = 0; channel < span.channels; channel++) {
            for (int64_t i = span.at(channel), end = i + span.count; i < end; i++) {
              pull[i] = y[i] * y_grad[i] / scale[i];
            }
          }
          subtract_neighbours(formula_, span, x, pull, x_grad);
        });
      });
    });
  }
};

}  // namespace

#define LRN_ATTRIBUTES \
  "; int size, float alpha=0.0, float beta=0.0, float bias=1.0, " LZ_ORDER_ATTRIBUTE

LZ_ARRAY_OP(lrn, "LRN(x" LRN_ATTRIBUTES ") -> y, scale?",
            "x / scale ^ beta, where scale is bias plus alpha / size times the sum of the squares "
            "of the size nearest channels.",
            LZ_CLASS(Lrn), .gradient = "LRNGradient(x, y, y.grad) -> x.grad");
LZ_ARRAY_OP(lrn_gradient, "LRNGradient(x, y, y_grad" LRN_ATTRIBUTES ") -> x_grad",
            "The gradient of LRN.", LZ_CLASS(LrnGradient));

}  // namespace lz::nn
