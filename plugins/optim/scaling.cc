// Factors for rates, gradients and weights.
#include "optim/update.h"

namespace optim {
namespace {

double squared_norm_of(lz::Tensor tensor, const char* name) {
  double total = 0;
  lz::dispatch<float, lz::Half>(tensor.dtype(), name, [&]<class T>() {
    if (tensor.has_data()) total = squared_norm(tensor.data<T>(name), tensor.size());
  });
  return total;
}

void require_same_size(lz::Tensor a, lz::Tensor b) {
  LZ_REQUIRE(a.size() == b.size(), "the tensors must have one size, got ", a, " and ", b);
}

void scale_first_input(lz::Call call, float factor) {
  float* values = call.update(0, 0).data<float>("x");
  if (factor != 1) for_each(call.input(0).size(), [=](int64_t i) { values[i] *= factor; });
}

struct Lars {
  explicit Lars(lz::Call call) : offset(call.real("offset")), lowest(call.real("lr_min")) {
    LZ_REQUIRE(offset >= 0, "offset must not be negative, got ", offset);
  }

  void run(lz::Call call) const {
    require_same_size(call.input(0), call.input(1));
    const double decay = call.input(2).scalar<float>("weight_decay");
    const double trust = call.input(3).scalar<float>("trust");
    const double highest = call.input(4).scalar<float>("lr_max");
    const double param = squared_norm_of(call.input(0), "param");
    const double grad = squared_norm_of(call.input(1), "grad");
    const double factor = param > 0 ? trust / (std::sqrt(grad / param) + decay + offset) : 1;
    *call.output<float>(0, lz::Shape{1}) = std::max(std::min(factor, highest), lowest);
  }

  double offset, lowest;
};

struct GlobalNormRatio {
  explicit GlobalNormRatio(lz::Call call) : limit(call.real("max_norm")) {
    LZ_REQUIRE(limit > 0, "max_norm must be positive, got ", limit);
  }

  void run(lz::Call call) const {
    double total = 0;
    for (int index = 0; index < call.num_inputs(); index++) {
      total += squared_norm_of(call.input(index), "grad");
    }
    const double norm = std::sqrt(total);
    float* ratio = call.output<float>(0, {});
    if (call.num_outputs() > 1) *call.output<float>(1, {}) = norm;
    *ratio = norm <= limit ? 1 : limit / norm;
  }

  double limit;
};

void clip_tensor_by_scaling(lz::Call call) {
  float threshold = call.real("threshold");
  LZ_REQUIRE(threshold > 0, "threshold must be positive, got ", threshold);
  if (call.num_inputs() > 2) threshold *= call.input(2).scalar<float>("threshold_factor");
  const float norm = call.input(1).scalar<float>("norm");
  scale_first_input(call, norm > threshold ? threshold / norm : 1);
}

void weight_scale(lz::Call call) {
  const int64_t t = read_iteration(call.input(1)) + 1;
  const int64_t period = call.has("stepsize") ? call.integer("stepsize") : INT64_MAX;
  const int64_t end = call.has("upper_bound_iter") ? call.integer("upper_bound_iter") : INT64_MAX;
  LZ_REQUIRE(period > 0, "stepsize must be positive, got ", period);
  scale_first_input(call, t % period == 0 && t < end ? call.real("scale") : 1);
}

void learning_rate_adaption(lz::Call call) {
  require_same_size(call.input(1), call.input(2));
  const double rate = call.input(0).scalar<float>("lr");
  const float *grad = call.input(1).data<float>("grad"), *step = call.input(2).data<float>("step");
  float* new_rate = call.output<float>(0, call.input(0).shape());
  const int64_t size = call.input(1).size();
  double agreement = sum_of(size, [=](int64_t i) { return double{grad[i]} * step[i]; });
  if (call.flag("normalized_lr_adaption")) {
    const auto norm = [=](const float* x) {
      return std::max(std::sqrt(squared_norm(x, size)), 1e-12);
    };
    agreement *= rate / (norm(grad) * norm(step));
  }
  *new_rate = rate - call.real("lr_alpha") * agreement;
}

}  // namespace

LZ_ARRAY_OP(lars,
            "Lars(param, grad, weight_decay, trust, lr_max; float offset=0.5, float lr_min=0.02) "
            "-> factor",
            "A layer's rate factor: trust / (|grad| / |param| + weight_decay + offset).",
            LZ_CLASS(Lars));
LZ_ARRAY_OP(global_norm_ratio, "GlobalNormRatio(grads...; float max_norm) -> ratio, norm?",
            "The factor, at most 1, that brings the norm of all gradients within max_norm.",
            LZ_CLASS(GlobalNormRatio));
LZ_ARRAY_OP(clip_tensor_by_scaling,
            "ClipTensorByScaling(x, norm, threshold_factor?; float threshold) -> y",
            "Scales x by threshold / norm where that is less than 1.",
            LZ_FUNCTION(clip_tensor_by_scaling));
LZ_ARRAY_OP(weight_scale,
            "WeightScale(x, iter; int stepsize?, int upper_bound_iter?, float scale=1.0) -> y",
            "Scales x in every stepsize-th iteration before upper_bound_iter.",
            LZ_FUNCTION(weight_scale));
LZ_ARRAY_OP(learning_rate_adaption,
            "LearningRateAdaption(lr, grad, step; float lr_alpha=0.01, "
            "bool normalized_lr_adaption=true) -> new_lr",
            "One step of gradient descent on the rate itself.",
            LZ_FUNCTION(learning_rate_adaption));

}  // namespace optim
