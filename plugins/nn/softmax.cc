// Softmax, alone and fused with its cross-entropy.
#include <optional>

#include "nn/labels.h"

namespace lz::nn {
namespace {

// A tensor flattened to a matrix at an axis.
struct Rows {
  int64_t count, width;

  Rows(Tensor tensor, int64_t given_axis) {
    const int axis = tensor.axis(given_axis);
    count = tensor.size_before(axis);
    width = tensor.size_from(axis);
  }

  // Calls body(offset of the first row, number of rows) on all rows, unless they are empty.
  template <class Body>
  void share(Call call, Body body) const {
    if (width == 0) return;
    call.parallel_for(count, grain_for(width) / 4 + 1,
                      [&](int64_t begin, int64_t end) { body(begin * width, end - begin); });
  }
};

template <class T>
[[gnu::always_inline]] inline T largest(const T* x, int64_t count) {
  constexpr int kLanes = 16;
  T result = x[0];
  int64_t i = 0;
  if (count >= 2 * kLanes) {
    T lanes[kLanes];
    std::fill_n(lanes, kLanes, result);
    for (; count - i >= kLanes; i += kLanes) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; lane++) {
        lanes[lane] = x[i + lane] > lanes[lane] ? x[i + lane] : lanes[lane];
      }
    }
    for (T lane : lanes) result = lane > result ? lane : result;
  }
  for (; i < count; i++) result = x[i] > result ? x[i] : result;
  return result;
}

template <class T>
LZ_HOT void softmax_rows(const T* x, T* y, int64_t rows, int64_t width) {
  // Short rows would leave the vectors of exp half empty, so it runs over several at once.
  const int64_t rows_at_once = divide_up(1024, width);
  for (int64_t first = 0; first < rows; first += rows_at_once) {
    const int64_t begin = first * width, end = std::min(first + rows_at_once, rows) * width;
    for (int64_t row = begin; row < end; row += width) {
      const T top = largest(x + row, width);
      for (int64_t i = row; i < row + width; i++) y[i] = x[i] - top;
    }
    for (int64_t i = begin; i < end; i++) y[i] = lz::exp(y[i]);
    for (T* row = y + begin; row < y + end; row += width) {
      const T scale = 1 / T(sum_of(width, [&](int64_t i) { return row[i]; }));
      for (int64_t i = 0; i < width; i++) row[i] *= scale;
    }
  }
}

template <class T>
LZ_HOT void softmax_gradient_rows(const T* y, const T* y_grad, T* x_grad, int64_t rows,
                                  int64_t width) {
  for (; rows > 0; rows--, y += width, y_grad += width, x_grad += width) {
    const T mean = T(sum_of(width, [&](int64_t i) { return y[i] * y_grad[i]; }));
    for (int64_t i = 0; i < width; i++) x_grad[i] = y[i] * (y_grad[i] - mean);
  }
}

template <class T>
void write_softmax(Call call, Rows rows, const T* x, T* y) {
  rows.share(call, [&](int64_t offset, int64_t count) {
    softmax_rows(x + offset, y + offset, count, rows.width);
  });
}

struct Softmax {
  int64_t axis;
  explicit Softmax(Call call) : axis(call.integer("axis")) {}

  void run(Call call) const {
    const Tensor x = call.input(0);
    dispatch_real(x, "x", [&]<class T>() {
      const Rows rows(x, axis);
      write_softmax(call, rows, x.data<T>("x"), call.output<T>(0, x.shape()));
    });
  }
};

struct SoftmaxGradient : Softmax {
  using Softmax::Softmax;

  void run(Call call) const {
    const Tensor saved = call.input(0);
    const Rows rows(saved, axis);
    dispatch_real(saved, "y", [&]<class T>() {
      const T* y = saved.data<T>("y");
      const T* y_grad = data_sized<T>(call.input(1), "y_grad", saved.size(), "element");
      T* x_grad = call.output<T>(0, saved.shape());
      rows.share(call, [&](int64_t offset, int64_t count) {
        softmax_gradient_rows(y + offset, y_grad + offset, x_grad + offset, count, rows.width);
      });
    });
  }
};

// -ln softmax(x)[label], where that probability is too small to hold.
template <class T>
[[gnu::cold]] double surprise_from_logits(const T* x, int64_t width, int64_t label) {
  const double top = *std::max_element(x, x + width);
  double total = 0;
  for (int64_t i = 0; i < width; i++) total += std::exp(x[i] - top);
  return top - x[label] + std::log(total);
}

template <class T>
LZ_HOT double cross_entropy(const T* target, const T* prob, int64_t width) {
  return -sum_of(width, [&](int64_t i) __attribute__((always_inline)) {
    return target[i] * lz::log(above_zero(prob[i]));
  });
}

template <class T>
void check_distribution(const T* target, int64_t width, int64_t row) {
  double total = 0;
  for (int64_t i = 0; i < width; i++) {
    LZ_REQUIRE(target[i] >= 0, "row ", row, " of label holds ", target[i], ", not a probability");
    total += target[i];
  }
  LZ_REQUIRE(std::fabs(total - 1) < 1e-4, "row ", row, " of label adds up to ", total, ", not 1");
}

template <class T>
LZ_HOT void scale_values(const T* values, T factor, T* scaled, int64_t count) {
  for (int64_t i = 0; i < count; i++) scaled[i] = values[i] * factor;
}

class SoftmaxWithLoss {
 public:
  explicit SoftmaxWithLoss(Call call)
      : axis_(call.integer("axis")),
        scale_(call.real("scale")),
        label_prob_(call.flag("label_prob")),
        by_batch_size_(call.flag("average_by_batch_size")) {
    LZ_REQUIRE(scale_ >= 0, "scale must be 0 or more, got ", scale_);
    LZ_REQUIRE(call.text("order") == "NCHW", "order must be NCHW, got ", call.text("order"));
  }

  void run(Call call) const {
    const Tensor x = call.input(0);
    const Rows rows(x, axis_);
    const int64_t width = rows.width;
    dispatch_real(x, "x", [&]<class T>() {
      const T* weight = weights<T>(call, rows, call.num_inputs() == 3);
      const auto [target, labels] = read_label<T>(call, rows);
      T *prob = call.output<T>(0, x.shape()), *loss = call.output<T>(1, {});
      write_softmax(call, rows, x.data<T>("x"), prob);
      double total = 0;
      if (label_prob_) {
        for (int64_t row = 0; row < rows.count; row++) {
          check_distribution(target + row * width, width, row);
          total += (weight ? weight[row] : 1) *
                   cross_entropy(target + row * width, prob + row * width, width);
        }
      } else {
        for (int64_t row = 0; row < rows.count; row++) {
          const int64_t label = (*labels)[row];
          const T chance = prob[row * width + label];
          total += (weight ? weight[row] : 1) *
                   (chance < std::numeric_limits<T>::min()
                        ? surprise_from_logits(x.data<T>("x") + row * width, width, label)
                        : -std::log(chance));
        }
      }
      *loss = T(total * averaging_factor(weight, rows));
    });
  }

 protected:
  // A distribution for each row, or else a class.
  template <class T>
  std::pair<const T*, std::optional<Labels>> read_label(Call call, Rows rows) const {
    const Tensor label = call.input(1);
    if (!label_prob_) return {nullptr, Labels(label, rows.count, rows.width)};
    return {data_sized<T>(label, "label", call.input(0).size(), "element of x"), std::nullopt};
  }

  template <class T>
  static const T* weights(Call call, Rows rows, bool given) {
    return given ? data_sized<T>(call.input(2), "weight", rows.count, "row") : nullptr;
  }

  template <class T>
  double averaging_factor(const T* weight, Rows rows) const {
    const double total = weight && !by_batch_size_
                             ? sum_of(rows.count, [&](int64_t row) { return weight[row]; })
                             : rows.count;
    return total == 0 ? 0 : scale_ / total;
  }

  int64_t axis_;
  double scale_;
  bool label_prob_, by_batch_size_;
};

struct SoftmaxWithLossGradient : SoftmaxWithLoss {
  using SoftmaxWithLoss::SoftmaxWithLoss;

  void run(Call call) const {
    const Tensor x = call.input(0);
    const Rows rows(x, axis_);
    const int64_t width = rows.width;
    const int last = call.num_inputs() - 1;
    dispatch_real(x, "x", [&]<class T>() {
      const T* weight = weights<T>(call, rows, call.num_inputs() == 5);
      const T* prob = data_sized<T>(call.input(last - 1), "prob", x.size(), "element of x");
      const T loss_grad = call.input(last).scalar<T>("loss_grad");
      const auto [target, labels] = read_label<T>(call, rows);
      T* x_grad = call.output<T>(0, x.shape());
      const T factor = T(loss_grad * averaging_factor(weight, rows));
      const auto row_factor = [&](int64_t row) { return weight ? factor * weight[row] : factor; };
      if (label_prob_) {
        for (int64_t row = 0; row * width < x.size(); row++) {
          const T scale = row_factor(row);
          for (int64_t i = row * width; i < (row + 1) * width; i++) {
            x_grad[i] = (prob[i] - target[i]) * scale;
          }
        }
        return;
      }
      if (!weight) scale_values(prob, factor, x_grad, x.size());
      for (int64_t row = 0; row < rows.count; row++) {
        if (weight) scale_values(prob + row * width, row_factor(row), x_grad + row * width, width);
        const int64_t right = row * width + (*labels)[row];
        x_grad[right] = (prob[right] - 1) * row_factor(row);
      }
    });
  }
};

}  // namespace

LZ_ARRAY_OP(softmax, "Softmax(x; int axis=1) -> y",
            "The softmax of each row of x, flattened to a matrix at axis.", LZ_CLASS(Softmax),
            .flags = LZ_IN_PLACE, .gradient = "SoftmaxGradient(y, y.grad) -> x.grad");
LZ_ARRAY_OP(softmax_gradient, "SoftmaxGradient(y, y_grad; int axis=1) -> x_grad",
            "The gradient of Softmax.", LZ_CLASS(SoftmaxGradient), .flags = LZ_IN_PLACE);

#define LOSS_ATTRIBUTES                                                                      \
  "; int axis=1, float scale=1.0, bool label_prob=false, bool average_by_batch_size=false, " \
  "string order=\"NCHW\""

LZ_ARRAY_OP(softmax_with_loss,
            "SoftmaxWithLoss(x, label, weight?" LOSS_ATTRIBUTES ") -> prob, loss",
            "The softmax of each row, and the weighted mean of its cross-entropy, times scale. "
            "label holds a class for each row or, with label_prob, a distribution.",
            LZ_CLASS(SoftmaxWithLoss),
            .gradient = "SoftmaxWithLossGradient(x, label, weight, prob, loss.grad) -> x.grad");
LZ_ARRAY_OP(softmax_with_loss_gradient,
            "SoftmaxWithLossGradient(x, label, weight?, prob, loss_grad" LOSS_ATTRIBUTES
            ") -> x_grad",
            "The gradient of SoftmaxWithLoss's loss.", LZ_CLASS(SoftmaxWithLossGradient));

}  // namespace lz::nn
