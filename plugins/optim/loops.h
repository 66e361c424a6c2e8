// The two loops that every update is made of. To vectorise, their bodies must capture by value.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "common/operator.h"

namespace optim {

// Compiles `work`, with all that it calls, for each CPU level. It must not throw. Wrap the walk
// over all rows, not each row: a call costs more than updating a short one.
template <class Work>
LZ_HOT __attribute__((flatten)) auto vectorised(const Work& work) {
  return work();
}

// Calls body(i) for i in [0, count). Tensors are the same memory or do not overlap at all, so a
// body that reads its elements before it writes them needs no check for aliasing.
template <class Body>
void for_each(int64_t count, Body body) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; i++) body(i);
}

// The sum of term(i). The lanes are fixed, so every CPU gives the same bits.
template <class Term>
double sum_of(int64_t count, Term term) {
  constexpr int kLanes = 16;
  double total = 0;
  int64_t i = 0;
  if (count >= kLanes) {
    double lanes[kLanes] = {};
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; lane++) lanes[lane] += term(i + lane);
    }
    for (int half = kLanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
    }
    total = lanes[0];
  }
  for (; i < count; i++) total += term(i);
  return total;
}

inline double square(double value) { return value * value; }

template <class T>
double sum_of_squares(const T* values, int64_t count) {
  return sum_of(count, [=](int64_t i) { return square(static_cast<float>(values[i])); });
}

template <class T>
double squared_norm(const T* values, int64_t count) {
  return vectorised([=] { return sum_of_squares(values, count); });
}

// A moment whose gradient stays zero, as behind a dead unit, decays into the denormal range and
// rounding then keeps it there. Many CPUs compute on such numbers a hundred times more slowly.
inline float flush(float value) { return std::fabs(value) < FLT_MIN ? 0.0f : value; }

}  // namespace optim
