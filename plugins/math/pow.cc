// Pow, with a fixed exponent or a tensor of them.
#include <cmath>

#include "math/broadcast.h"

namespace lz {
namespace {

struct Power {
  template <class T>
  static T apply(T a, T b) {
    return std::pow(a, b);
  }
};

// Training mostly uses these few exponents, and a call of pow costs thirty times as much.
template <class T>
void raise_to(Call call, T exponent) {
  const Tensor a = call.input(0);
  T* c = call.output<T>(0, a.shape());
  const auto with = [&](auto function) {
    map<kStreamGrain / 4>(call, function, c, a.size(), elements<T>(a));
  };
  if (exponent == 1) return with([](T x) { return x; });
  if (exponent == 2) return with([](T x) { return x * x; });
  if (exponent == -1) return with([](T x) { return 1 / x; });
  if (exponent == T(0.5)) return with([](T x) { return std::sqrt(x); });
  with([=](T x) { return std::pow(x, exponent); });
}

void require_one_exponent(Call call) {
  LZ_REQUIRE(call.has("exponent") == (call.num_inputs() == 1),
             "give either the input b or the attribute exponent");
}

void power(Call call) {
  require_one_exponent(call);
  const Tensor a = call.input(0);
  if (call.num_inputs() == 1) {
    return dispatch_floating(
        a.dtype(), "a", [&]<class T>() { raise_to(call, static_cast<T>(call.real("exponent"))); });
  }
  // Only with broadcast=1 does the gradient rule sum over repeated axes.
  const Tensor b = call.input(1);
  LZ_REQUIRE(same_dims(a.shape(), b.shape()) || call.flag("broadcast"), "shapes ", a.shape(),
             " and ", b.shape(), " differ, which needs broadcast=1");
  binary<Power, float, double>(call);
}

// Every digit, in a form that a rule reads as a float.
std::string literal(double number) {
  char digits[32];
  snprintf(digits, sizeof digits, "%.17e", number);
  return digits;
}

std::string alignment_attributes(Call call) {
  const std::string_view letter = call.text("axis_str"), order = call.text("order");
  for (std::string_view text : {letter, order}) {
    LZ_REQUIRE(text.find_first_not_of("NCDHWT") == text.npos,
               "axis_str and order must be letters of axes, got '", text, "'");
  }
  return join(
      {"axis=", call.integer("axis"), ", axis_str=\"", letter, "\", order=\"", order, "\""});
}

void choose_gradient(Call call) {
  require_one_exponent(call);
  if (call.num_inputs() == 1) {
    const double exponent = call.real("exponent");
    // a^0 is flat even at 0, where the general rule would give 0 * infinity.
    if (exponent == 0) return call.add_gradient({"FillLike(a;) -> a.grad"});
    return call.add_gradient({"Pow(a; exponent=", literal(exponent - 1), ") -> a.grad\n",
                              "Mul(a.grad, c.grad;) -> a.grad\n",
                              "Scale(a.grad; scale=", literal(exponent), ") -> a.grad"});
  }
  const bool broadcast = call.flag("broadcast");
  const std::string alignment = broadcast ? alignment_attributes(call) : "";
  const std::string aligned = broadcast ? " broadcast=1, " + alignment : "";
  const char* terms = "\"{b.grad}_autogen_pre_red\"";
  call.add_gradient({"ConstantFill(b; value=1.0) -> b.grad\nSub(b, b.grad;) -> b.grad"});
  call.add_gradient({"Pow(a, b.grad;", aligned, ") -> a.grad"});
  call.add_gradient({"Mul(a.grad, c.grad;) -> a.grad"});
  call.add_gradient({"Mul(a.grad, b;", aligned, ") -> a.grad"});
  call.add_gradient({"Log(a;) -> ", terms});
  call.add_gradient({"Mul(", terms, ", c;) -> ", terms});
  call.add_gradient({"Mul(", terms, ", c.grad;) -> ", broadcast ? terms : "b.grad"});
  if (broadcast) call.add_gradient({"SumReduceLike(", terms, ", b; ", alignment, ") -> b.grad"});
}

}  // namespace

LZ_ARRAY_OP(pow, "Pow(a, b?; float exponent?, " LZ_BROADCAST_ATTRIBUTES ") -> c",
            "a to the power of b, or of exponent. With broadcast=1, b is aligned within a at axis, "
            "or at the end. With b, the gradient needs float32.",
            LZ_FUNCTION(power), .flags = LZ_IN_PLACE, LZ_CHOOSE_GRADIENT(choose_gradient));

}  // namespace lz
