/* RMSNorm over the last axis, and its gradient, for float32 and bfloat16. */
#include <lazyops.h>
#include <math.h>

/* Elements are computed as floats, and a bfloat16 result is rounded once. */
static inline float get(const LzTensor *tensor, int64_t i) {
  return tensor->dtype.code == LZ_CODE_BFLOAT ? lz_from_bfloat16(((uint16_t *)tensor->data)[i])
                                              : ((float *)tensor->data)[i];
}

static inline void set(LzTensor *tensor, int64_t i, float value) {
  if (tensor->dtype.code == LZ_CODE_BFLOAT) {
    ((uint16_t *)tensor->data)[i] = lz_to_bfloat16(value);
  } else {
    ((float *)tensor->data)[i] = value;
  }
}

/* Both operators start with x and weight, and have one dtype for all their inputs. */
static LzStatus check_inputs(LzCall *call) {
  const LzTensor *x = call->inputs[0], *weight = call->inputs[1];
  if (!lz_same_dtype(x->dtype, LZ_FLOAT32) && !lz_same_dtype(x->dtype, LZ_BFLOAT16))
    return lz_fail(call, "x must be float32 or bfloat16, got %s", lz_dtype_name(x->dtype));
  for (int32_t input = 1; input < call->num_inputs; input++)
    if (!lz_expect(call, input, x->dtype)) return LZ_FAILED;
  if (x->ndim == 0 || weight->ndim != 1 || weight->shape[0] != x->shape[x->ndim - 1])
    return lz_fail(call, "weight must have one axis, as long as the last of x");
  return LZ_OK;
}

static float inverse_rms(const LzTensor *x, int64_t start, int64_t width, double epsilon) {
  double squares = 0;
  for (int64_t i = start; i < start + width; i++) squares += (double)get(x, i) * get(x, i);
  return (float)(1 / sqrt(squares / (double)width + epsilon));
}

static LzStatus rms_norm(LzCall *call) {
  if (check_inputs(call) != LZ_OK) return LZ_FAILED;
  const LzTensor *x = call->inputs[0], *weight = call->inputs[1];
  LzTensor *y = lz_output_like(call, 0, x);
  if (!y) return LZ_FAILED;
  if (!y->data) return LZ_OK; /* It was called as the shape rule. */

  const double epsilon = lz_float(call, "epsilon");
  const int64_t size = lz_size(x), width = weight->shape[0];
  for (int64_t row = 0; row < size; row += width) {
    const float scale = inverse_rms(x, row, width, epsilon);
    for (int64_t i = 0; i < width; i++) set(y, row + i, get(x, row + i) * scale * get(weight, i));
  }
  return LZ_OK;
}

static LzStatus rms_norm_gradient(LzCall *call) {
  if (check_inputs(call) != LZ_OK) return LZ_FAILED;
  const LzTensor *x = call->inputs[0], *weight = call->inputs[1], *y_grad = call->inputs[2];
  const int64_t size = lz_size(x), width = weight->shape[0];
  if (lz_size(y_grad) != size) return lz_fail(call, "y_grad must be as large as x");
  LzTensor *x_grad = lz_output_like(call, 0, x), *weight_grad = lz_output_like(call, 1, weight);
  if (!x_grad || !weight_grad) return LZ_FAILED;
  if (!x_grad->data) return LZ_OK;

  double *sums = (double *)call->host->scratch(call, (size_t)width * sizeof(double));
  if (!sums) return LZ_FAILED;
  for (int64_t i = 0; i < width; i++) sums[i] = 0;
  const double epsilon = lz_float(call, "epsilon");
  for (int64_t row = 0; row < size; row += width) {
    const float scale = inverse_rms(x, row, width, epsilon);
    double along_x = 0;
    for (int64_t i = 0; i < width; i++) {
      const float term = get(y_grad, row + i) * get(x, row + i) * scale;
      sums[i] += term;
      along_x += term * get(weight, i);
    }
    const float pull = (float)(along_x / (double)width) * scale;
    for (int64_t i = 0; i < width; i++)
      set(x_grad, row + i,
          scale * (get(y_grad, row + i) * get(weight, i) - pull * get(x, row + i)));
  }
  for (int64_t i = 0; i < width; i++) set(weight_grad, i, (float)sums[i]);
  return LZ_OK;
}

LZ_OPERATOR(rms_norm, "example::RMSNorm(x, weight; float epsilon=1e-6) -> y",
            "Divides x by its root mean square over the last axis, and multiplies by weight.",
            .run = rms_norm, .flags = LZ_TAKES_BFLOAT16,
            .gradient = "example::RMSNormGradient(x, weight, y.grad) -> x.grad, weight.grad",
            .infer = rms_norm);
LZ_OPERATOR(
    rms_norm_gradient,
    "example::RMSNormGradient(x, weight, y_grad; float epsilon=1e-6) -> x_grad, weight_grad",
    "The gradient of RMSNorm.", .run = rms_norm_gradient, .flags = LZ_TAKES_BFLOAT16,
    .infer = rms_norm_gradient);
