// Losses that need no softmax.
#include "nn/labels.h"

namespace lz::nn {
namespace {

template <class T>
LZ_HOT double mean(const T* x, int64_t count) {
  return count ? sum_of(count, [&](int64_t i) { return x[i]; }) / count : 0;
}

void averaged_loss(Call call) {
  const Tensor x = call.input(0);
  dispatch_real(x, "x", [&]<class T>() {
    T* loss = call.output<T>(0, {});
    *loss = T(mean(x.data<T>("x"), x.size()));
  });
}

void averaged_loss_gradient(Call call) {
  const Tensor x = call.input(0);
  dispatch_real(x, "x", [&]<class T>() {
    const T share = call.input(1).scalar<T>("loss_grad") / T(std::max<int64_t>(x.size(), 1));
    std::fill_n(call.output<T>(0, x.shape()), x.size(), share);
  });
}

// A tensor as one example for each index of its first axis, or as one in all if it has too few.
struct Examples {
  int64_t count, width;

  Examples(Tensor tensor, int fewest_axes)
      : count(tensor.ndim() < fewest_axes ? 1 : tensor.dim(0)),
        width(tensor.size_from(tensor.ndim() < fewest_axes ? 0 : 1)) {}
};

template <class T>
LZ_HOT void half_squared_distances(const T* a, const T* b, T* distance, Examples examples) {
  for (int64_t row = 0; row < examples.count; row++, a += examples.width, b += examples.width) {
    const auto square = [&](int64_t i) { return (a[i] - b[i]) * (a[i] - b[i]); };
    distance[row] = T(sum_of(examples.width, square) / 2);
  }
}

void squared_distance(Call call) {
  const Tensor a = call.input(0);
  const Examples examples(a, 1);
  dispatch_real(a, "a", [&]<class T>() {
    const T* b = data_shaped<T>(call.input(1), "b", a.shape());
    half_squared_distances(a.data<T>("a"), b, call.output<T>(0, Shape{examples.count}), examples);
  });
}

void squared_distance_gradient(Call call) {
  const Tensor first = call.input(0);
  const Examples examples(first, 1);
  const int64_t count = examples.count, width = examples.width;
  dispatch_real(first, "a", [&]<class T>() {
    const T *a = first.data<T>("a"), *b = data_shaped<T>(call.input(1), "b", first.shape());
    const T* distance_grad = data_sized<T>(call.input(2), "distance_grad", count, "row");
    T *a_grad = call.output<T>(0, first.shape()), *b_grad = call.output<T>(1, first.shape());
    for (int64_t row = 0; row < count; row++) {
      const T factor = distance_grad[row];
      for (int64_t i = row * width; i < (row + 1) * width; i++) {
        a_grad[i] = (a[i] - b[i]) * factor;
        b_grad[i] = -a_grad[i];
      }
    }
  });
}

void label_cross_entropy(Call call) {
  const Tensor input = call.input(0);
  const Examples examples(input, 2);
  const Labels labels(call.input(1), examples.count, examples.width);
  dispatch_real(input, "prob", [&]<class T>() {
    const T* prob = input.data<T>("prob");
    T* loss = call.output<T>(0, Shape{examples.count});
    for (int64_t row = 0; row < examples.count; row++) {
      loss[row] = -std::log(above_zero(prob[row * examples.width + labels[row]]));
    }
  });
}

void label_cross_entropy_gradient(Call call) {
  const Tensor input = call.input(0);
  const Examples examples(input, 2);
  const Labels labels(call.input(1), examples.count, examples.width);
  dispatch_real(input, "prob", [&]<class T>() {
    const T* prob = input.data<T>("prob");
    const T* loss_grad = data_sized<T>(call.input(2), "loss_grad", examples.count, "row");
    T* prob_grad = call.output<T>(0, input.shape());
    std::fill_n(prob_grad, input.size(), T{0});
    for (int64_t row = 0; row < examples.count; row++) {
      const int64_t right = row * examples.width + labels[row];
      prob_grad[right] = -loss_grad[row] / above_zero(prob[right]);
    }
  });
}

}  // namespace

LZ_ARRAY_OP(averaged_loss, "AveragedLoss(x) -> loss", "The mean of x, or 0 if it is empty.",
            LZ_FUNCTION(averaged_loss), .gradient = "AveragedLossGradient(x, loss.grad) -> x.grad");
LZ_ARRAY_OP(averaged_loss_gradient, "AveragedLossGradient(x, loss_grad) -> x_grad",
            "The gradient of AveragedLoss.", LZ_FUNCTION(averaged_loss_gradient));

LZ_ARRAY_OP(squared_l2_distance, "SquaredL2Distance(a, b) -> distance",
            "Half the squared distance between a and b, for each index of the first axis.",
            LZ_FUNCTION(squared_distance),
            .gradient = "SquaredL2DistanceGradient(a, b, distance.grad) -> a.grad, b.grad");
LZ_ARRAY_OP(squared_l2_distance_gradient,
            "SquaredL2DistanceGradient(a, b, distance_grad) -> a_grad, b_grad",
            "The gradient of SquaredL2Distance.", LZ_FUNCTION(squared_distance_gradient));

LZ_ARRAY_OP(
    label_cross_entropy, "LabelCrossEntropy(prob, label) -> loss",
    "For each row, minus the logarithm of its label's probability, taken as at least 1e-20.",
    LZ_FUNCTION(label_cross_entropy),
    .gradient = "LabelCrossEntropyGradient(prob, label, loss.grad) -> prob.grad");
LZ_ARRAY_OP(label_cross_entropy_gradient,
            "LabelCrossEntropyGradient(prob, label, loss_grad) -> prob_grad",
            "The gradient of LabelCrossEntropy.", LZ_FUNCTION(label_cross_entropy_gradient));

}  // namespace lz::nn
