/* Operators that lack something, or get it wrong, and some that show what the host did. */
#include <lazyops.h>
#include <stdlib.h>

static LzStatus copy(LzCall *call) { return call->host->update(call, 0, 0) ? LZ_OK : LZ_FAILED; }

static LzStatus given(LzCall *call) {
  return call->host->give_output(call, 0, call->host->clone_tensor(call, call->inputs[0]));
}

static LzStatus fail(LzCall *call) { return lz_fail(call, "the kernel gave up"); }

static LzStatus crash(LzCall *call) { abort(); }

static LzStatus nothing(LzCall *call) { return LZ_OK; }

static LzStatus address(LzCall *call) {
  LzTensor *y = call->host->output(call, 0, LZ_INT64, 0, NULL);
  if (y && y->data) *(int64_t *)y->data = (int64_t)call->inputs[0]->data;
  return y ? LZ_OK : LZ_FAILED;
}

static LzStatus square_length(LzCall *call) {
  const int64_t length = call->inputs[0]->shape[0] * call->inputs[0]->shape[0];
  LzTensor *y = call->host->output(call, 0, LZ_FLOAT32, 1, &length);
  for (int64_t i = 0; y && y->data && i < length; i++) ((float *)y->data)[i] = 1;
  return y ? LZ_OK : LZ_FAILED;
}

LZ_OPERATOR(bare, "flawed::Bare(x) -> y", "", .run = copy);
LZ_OPERATOR(no_gradient, "flawed::NoGradient(x) -> y", "", .run = given, .infer = lz_like_input);
LZ_OPERATOR(bare_gradient, "flawed::BareGradient(x) -> y", "", .run = copy,
            .gradient = "flawed::Bare(y.grad) -> x.grad", .infer = lz_like_input);
LZ_OPERATOR(bad_gradient, "flawed::BadGradient(x) -> y", "", .run = copy,
            .gradient = "x.grad = z.grad", .infer = lz_like_input);
LZ_OPERATOR(fails, "flawed::Fails(x) -> y", "", .run = fail, .infer = lz_like_input);
LZ_OPERATOR(crashes, "flawed::Crashes(x, more...) -> y", "", .run = crash, .infer = lz_broadcast);
LZ_OPERATOR(wrong_rule, "flawed::WrongRule(x) -> y", "", .run = copy, .infer = square_length);
LZ_OPERATOR(refusing_rule, "flawed::RefusingRule(x) -> y", "", .run = copy, .infer = fail);
LZ_OPERATOR(idle_rule, "flawed::IdleRule(x) -> y", "", .run = copy, .infer = nothing);
LZ_OPERATOR(address, "flawed::Address(x) -> y", "", .run = address, .infer = address);
LZ_OPERATOR(squared, "flawed::Squared(x) -> y", "", .run = square_length, .infer = square_length);
LZ_OPERATOR(plain, "flawed::Engines(x) -> y", "", .run = fail, .infer = lz_like_input);
LZ_OPERATOR(fast, "flawed::Engines[FAST](x; float cap=inf, strings tags=[\"a\"]) -> y", "",
            .run = copy, .infer = lz_like_input);
