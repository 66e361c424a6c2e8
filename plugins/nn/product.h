// The matrix product behind dense layers and convolutions.
#pragma once

#include "common/operator.h"

namespace lz::nn {

// c = op(a) * op(b), row-major and without gaps, with op(a) m by k and op(b) k by n.
template <class T>
struct Product {
  int64_t m, n, k;
  const T* a;
  bool transpose_a = false;
  const T* b;
  bool transpose_b = false;
  T* c;
  // At most one of these is added to the product.
  const T* row_bias = nullptr;     // m values
  const T* column_bias = nullptr;  // n values
  bool accumulate = false;         // what c held before
};

void multiply(Call call, const Product<float>& product);
void multiply(Call call, const Product<double>& product);

}  // namespace lz::nn
