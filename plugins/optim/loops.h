// The two vectorised loops that every update is made of. Their bodies must capture by value.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "common/operator.h"

namespace optim {

// Calls body(i) for i in [0, count). Tensors are the same memory or do not overlap at all, so a
// body that reads its elements before it writes them needs no check for aliasing.
template <class Body>
LZ_HOT void for_each(int64_t count, Body body) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; i++) body(i);
}

// The sum of term(i). The lanes are fixed, so every CPU gives the same bits.
template <class Term>
LZ_HOT double sum_of(int64_t count, Term term) {
  constexpr int kLanes = 16;
  double total = 0;
  int64_t i = 0;
  if (count >= kLanes) {
    double lanes[kLanes] = {};
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; lane++) lanes[lane] += term(i + lane);
    }
    for (double lane : lanes) total += lane;
  }
  for (; i < count; i++) total += term(i);
  return total;
}

inline double square(double value) { return value * value; }

template <class T>
double squared_norm(const T* values, int64_t count) {
  return sum_of(count, [=](int64_t i) { return square(static_cast<float>(values[i])); });
}

// A moment whose gradient stays zero, as behind a dead unit, decays into the denormal range and
// rounding then keeps it there. Many CPUs compute on such numbers a hundred times more slowly.
inline float flush(float value) { return std::fabs(value) < FLT_MIN ? 0.0f : value; }

}  // namespace optim
