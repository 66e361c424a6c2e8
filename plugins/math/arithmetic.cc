// Add, Sub, Mul and Div.
#include "math/broadcast.h"
#include "math/reduction.h"

namespace lz {
namespace {

struct Minus {
  template <class T>
  static T apply(T a, T b) {
    return static_cast<T>(wrapping(a) - wrapping(b));
  }
};

// Integers round toward zero. Dividing the lowest by -1 would trap, so that case negates.
struct Over {
  template <class T>
  static T apply(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      if (b == -1 || b == 0) return Times::apply(a, b);
    }
    return a / b;
  }
};

template <class Function>
void arithmetic(Call call) {
  binary<Function, float, double, int32_t, int64_t>(call);
}

void refuse_integer_zeros(Tensor divisor) {
  if (!divisor.has_data() || (!divisor.is<int32_t>() && !divisor.is<int64_t>())) return;
  dispatch<int32_t, int64_t>(divisor.dtype(), "b", [&]<class T>() {
    const T* b = elements<T>(divisor);
    for (int64_t i = 0, size = divisor.size(); i < size; i++) {
      LZ_REQUIRE(b[i] != 0, "integer division by zero (element ", i, " of b)");
    }
  });
}

void divide(Call call) {
  refuse_integer_zeros(call.input(1));
  arithmetic<Over>(call);
}

// The inputs of a gradient operator, and the steps that make its outputs.
class Backward {
 public:
  explicit Backward(Call call) : Backward(call, call.input(0), call.input(1), call.input(2)) {}
  Backward(Call call, Tensor dc, Tensor a, Tensor b)
      : call_(call), dc_(dc), sides_{a, b}, shapes_(call, a, b) {
    LZ_REQUIRE(lz_same_dtype(dc.dtype(), a.dtype()) && same_dims(dc.shape(), shapes_.c),
               "dc must be ", a.dtype(), " ", Dims(shapes_.c), ", got ", dc);
    dispatch_number(dc.dtype(), "dc", []<class>() {});
    for (int side : {0, 1})
      gradients_[side] = call.output(side, dc.dtype(), sides_[side].shape()).get();
  }

  Operand dc() const { return {dc_.raw(), shapes_.c}; }
  // Side 0 is a, side 1 is b.
  Operand operand(int side) const { return {sides_[side].raw(), shape(side)}; }

  MutableTensor gradient(int side) const { return MutableTensor(gradients_[side]); }

  // Sums terms of the shape of dc over the axes along which a side was repeated.
  MutableTensor sum(int side, const void* terms) const {
    const MutableTensor result = gradient(side);
    reduce(call_, Reduction::kSum, {terms, shapes_.c}, result, shape(side));
    return result;
  }

  // The same, for the terms kernel(dc, factor).
  MutableTensor sum(int side, const Kernel& kernel, Operand factor) const {
    if (same_dims(shape(side), shapes_.c)) {
      const MutableTensor result = gradient(side);
      combine(call_, kernel, dc(), factor, result.raw(), shapes_.c);
      return result;
    }
    char* terms = call_.scratch<char>(dc_.bytes());
    combine(call_, kernel, dc(), factor, terms, shapes_.c);
    return sum(side, terms);
  }

 private:
  Dims shape(int side) const { return side ? shapes_.b : shapes_.a; }

  Call call_;
  Tensor dc_, sides_[2];
  Broadcast shapes_;
  LzTensor* gradients_[2];
};

template <class Function>
Kernel number_kernel(LzDType dtype) {
  Kernel kernel{};
  dispatch_number(dtype, "dc", [&]<class T>() { kernel = kernel_of<Function, T>(); });
  return kernel;
}

void add_gradient(Call call) {
  const Backward backward(call);
  for (int side : {0, 1}) backward.sum(side, backward.dc().data);
}

void sub_gradient(Call call) {
  const Backward backward(call);
  backward.sum(0, backward.dc().data);
  const MutableTensor db = backward.sum(1, backward.dc().data);
  dispatch_number(db.dtype(), "dc", [&]<class T>() {
    const T zero = 0;
    combine_run<Minus, T>(&zero, db.raw(), db.raw(), db.size(), Repeat::kFirst);
  });
}

void mul_gradient(Call call) {
  const Backward backward(call);
  const Kernel times = number_kernel<Times>(call.input(0).dtype());
  for (int side : {0, 1}) backward.sum(side, times, backward.operand(1 - side));
}

// db = -sum(dc * c) / b, because b is constant along the axes of the sum.
void div_gradient(Call call) {
  const bool is_old = call.num_inputs() == 3;
  const Tensor dc = call.input(is_old ? 2 : 0), b = call.input(is_old ? 0 : 2);
  const Tensor c = call.input(is_old ? 1 : 3);
  require_alike(dc, "dc", c, "c");
  const Backward backward(call, dc, is_old ? c : call.input(1), b);
  refuse_integer_zeros(b);
  backward.sum(0, number_kernel<Over>(dc.dtype()), backward.operand(1));
  const MutableTensor db = backward.sum(1, number_kernel<Times>(dc.dtype()), {c.raw(), c.shape()});
  dispatch_number(dc.dtype(), "dc", [&]<class T>() {
    const auto finish = [](T sum, T divisor) {
      return Minus::apply<T>(0, Over::apply(sum, divisor));
    };
    map(call, finish, db.data<T>(), db.size(), elements<T>(db), elements<T>(b));
  });
}

void sum_reduce_like(Call call) {
  const Tensor a = call.input(0), b = call.input(1);
  const Shape kept = align_within(call, a, b);
  LZ_REQUIRE(a.is_plain(), "a must hold numbers, got ", a);
  reduce(call, Reduction::kSum, {a.raw(), a.shape()}, call.output(0, a.dtype(), b.shape()), kept);
}

}  // namespace

LZ_ARRAY_OP(add, "Add(a, b; " LZ_BROADCAST_ATTRIBUTES ") -> c", "a + b." LZ_BROADCAST_DOC,
            LZ_FUNCTION(arithmetic<Plus>), .flags = LZ_IN_PLACE,
            .gradient = "AddGradient(c.grad, a, b) -> a.grad, b.grad");
LZ_ARRAY_OP(sub, "Sub(a, b; " LZ_BROADCAST_ATTRIBUTES ") -> c", "a - b." LZ_BROADCAST_DOC,
            LZ_FUNCTION(arithmetic<Minus>), .flags = LZ_IN_PLACE,
            .gradient = "SubGradient(c.grad, a, b) -> a.grad, b.grad");
LZ_ARRAY_OP(mul, "Mul(a, b; " LZ_BROADCAST_ATTRIBUTES ") -> c", "a * b." LZ_BROADCAST_DOC,
            LZ_FUNCTION(arithmetic<Times>), .flags = LZ_IN_PLACE,
            .gradient = "MulGradient(c.grad, a, b) -> a.grad, b.grad");
LZ_ARRAY_OP(div, "Div(a, b; " LZ_BROADCAST_ATTRIBUTES ") -> c",
            "a / b. Integers round toward zero; dividing one by 0 is an error." LZ_BROADCAST_DOC,
            LZ_FUNCTION(divide), .flags = LZ_IN_PLACE,
            .gradient = "DivGradient(c.grad, a, b, c) -> a.grad, b.grad");

LZ_ARRAY_OP(add_gradient, "AddGradient(dc, a, b; " LZ_BROADCAST_ATTRIBUTES ") -> da, db",
            "The gradient of Add.", LZ_FUNCTION(add_gradient));
LZ_ARRAY_OP(sub_gradient, "SubGradient(dc, a, b; " LZ_BROADCAST_ATTRIBUTES ") -> da, db",
            "The gradient of Sub.", LZ_FUNCTION(sub_gradient));
LZ_ARRAY_OP(mul_gradient, "MulGradient(dc, a, b; " LZ_BROADCAST_ATTRIBUTES ") -> da, db",
            "The gradient of Mul.", LZ_FUNCTION(mul_gradient));
LZ_ARRAY_OP(div_gradient, "DivGradient(dc, a, b, c?; " LZ_BROADCAST_ATTRIBUTES ") -> da, db",
            "The gradient of Div. Older nets pass three inputs: b, c and dc.",
            LZ_FUNCTION(div_gradient));

LZ_ARRAY_OP(sum_reduce_like, "SumReduceLike(a, b; " LZ_ALIGNMENT_ATTRIBUTES ") -> c",
            "Sums a down to the shape of b, which is aligned within a at axis, or at the end.",
            LZ_FUNCTION(sum_reduce_like));

}  // namespace lz
