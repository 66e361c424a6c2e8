// SumSqrElements and DotProduct.
#include "math/reduction.h"

namespace lz {
namespace {

double divisor(Call call, Tensor x) {
  return call.flag("average") && x.size() ? static_cast<double>(x.size()) : 1;
}

template <class T>
auto times(T factor) {
  return [=](T x) { return x * factor; };
}

void sum_squares(Call call) {
  const Tensor x = call.input(0);
  dispatch_floating(x.dtype(), "x", [&]<class T>() {
    T* y = call.output<T>(0, {});
    *y = static_cast<T>(dot(call, elements<T>(x), elements<T>(x), x.size()) / divisor(call, x));
  });
}

void sum_squares_gradient(Call call) {
  const Tensor x = call.input(0);
  dispatch_floating(x.dtype(), "x", [&]<class T>() {
    const T factor = static_cast<T>(2 / divisor(call, x) * call.input(1).scalar<T>("dy"));
    map(call, times(factor), call.output<T>(0, x.shape()), x.size(), elements<T>(x));
  });
}

struct Rows {
  explicit Rows(Call call) {
    const Tensor a = call.input(0);
    require_alike(a, "a", call.input(1), "b");
    count = a.ndim() ? a.dim(0) : 1;
    length = a.size_from(1);
  }

  int64_t count, length;
};

void dot_product(Call call) {
  const Rows rows(call);
  dispatch_floating(call.input(0).dtype(), "a", [&]<class T>() {
    const T *a = elements<T>(call.input(0)), *b = elements<T>(call.input(1));
    T* c = call.output<T>(0, Shape{rows.count});
    for (int64_t row = 0, start = 0; row < rows.count; row++, start += rows.length) {
      c[row] = static_cast<T>(dot(call, a + start, b + start, rows.length));
    }
  });
}

void dot_product_gradient(Call call) {
  const Rows rows(call);
  const Tensor dc = call.input(2);
  LZ_REQUIRE(dc.size() == rows.count, "dc must have ", rows.count, " elements, got ", dc);
  dispatch_floating(call.input(0).dtype(), "a", [&]<class T>() {
    const T* factors = dc.data<T>("dc");
    const Dims shape = call.input(0).shape();
    T* const gradients[] = {call.output<T>(0, shape), call.output<T>(1, shape)};
    for (int side : {0, 1}) {
      const Tensor other = call.input(1 - side);
      T* gradient = gradients[side];
      for (int64_t row = 0, start = 0; row < rows.count; row++, start += rows.length) {
        map_run(times(factors[row]), gradient + start, rows.length, elements<T>(other) + start);
      }
    }
  });
}

}  // namespace

LZ_ARRAY_OP(sum_sqr_elements, "SumSqrElements(x; bool average=false) -> y",
            "The sum or mean of the squares of all elements, with no axes.",
            LZ_FUNCTION(sum_squares), .gradient = "SumSqrElementsGradient(x, y.grad) -> x.grad");
LZ_ARRAY_OP(sum_sqr_elements_gradient, "SumSqrElementsGradient(x, dy; bool average=false) -> dx",
            "The gradient of SumSqrElements.", LZ_FUNCTION(sum_squares_gradient));
LZ_ARRAY_OP(dot_product, "DotProduct(a, b) -> c", "The sum of a * b for each index of axis 0.",
            LZ_FUNCTION(dot_product),
            .gradient = "DotProductGradient(a, b, c.grad) -> a.grad, b.grad");
LZ_ARRAY_OP(dot_product_gradient, "DotProductGradient(a, b, dc) -> da, db",
            "The gradient of DotProduct.", LZ_FUNCTION(dot_product_gradient));

}  // namespace lz
