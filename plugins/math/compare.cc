// Comparisons and logic.
#include "math/broadcast.h"

namespace lz {
namespace {

// clang-format off
struct Equal        { static bool apply(auto a, auto b) { return a == b; } };
struct NotEqual     { static bool apply(auto a, auto b) { return a != b; } };
struct Less         { static bool apply(auto a, auto b) { return a < b; } };
struct LessEqual    { static bool apply(auto a, auto b) { return a <= b; } };
struct Greater      { static bool apply(auto a, auto b) { return a > b; } };
struct GreaterEqual { static bool apply(auto a, auto b) { return a >= b; } };
struct Both         { static bool apply(bool a, bool b) { return a & b; } };
struct Either       { static bool apply(bool a, bool b) { return a | b; } };
// clang-format on

template <class Function>
void compare(Call call) {
  binary<Function, float, double, int32_t, int64_t, bool>(call);
}

void logical_not(Call call) {
  const Tensor x = call.input(0);
  LZ_REQUIRE(x.is<bool>(), "x must be bool, got ", x);
  const auto is_false = [](Stored<bool> value) { return value == 0; };
  map(call, is_false, call.output<bool>(0, x.shape()), x.size(), elements<Stored<bool>>(x));
}

}  // namespace

#define LZ_PREDICATE(name, doc, ...)                                                        \
  LZ_ARRAY_OP(name, #name "(a, b; " LZ_BROADCAST_ATTRIBUTES ") -> c", doc LZ_BROADCAST_DOC, \
              LZ_FUNCTION(__VA_ARGS__), .flags = LZ_IN_PLACE, .gradient = "none")

LZ_PREDICATE(EQ, "a == b.", compare<Equal>);
LZ_PREDICATE(NE, "a != b.", compare<NotEqual>);
LZ_PREDICATE(LT, "a < b.", compare<Less>);
LZ_PREDICATE(LE, "a <= b.", compare<LessEqual>);
LZ_PREDICATE(GT, "a > b.", compare<Greater>);
LZ_PREDICATE(GE, "a >= b.", compare<GreaterEqual>);
LZ_PREDICATE(And, "Whether both bools are true.", binary<Both, bool>);
LZ_PREDICATE(Or, "Whether either bool is true.", binary<Either, bool>);
LZ_PREDICATE(Xor, "Whether exactly one bool is true.", binary<NotEqual, bool>);

LZ_ARRAY_OP(logical_not, "Not(x) -> y", "Inverts bools.", LZ_FUNCTION(logical_not),
            .flags = LZ_IN_PLACE, .gradient = "none");

}  // namespace lz
