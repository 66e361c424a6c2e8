// Loops that several layers share.
#pragma once

#include <algorithm>
#include <limits>

#include "common/operator.h"
#include "common/walk.h"

namespace lz::nn {

// For a divisor above zero.
constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor > 0);
}

template <class Body>
void dispatch_real(Tensor tensor, const char* name, Body&& body) {
  dispatch<float, double>(tensor.dtype(), name, body);
}

// The elements of an input that must have a given shape.
template <class T>
const T* data_shaped(Tensor tensor, const char* name, Dims shape) {
  LZ_REQUIRE(same_dims(tensor.shape(), shape), name, " must have shape ", shape, ", got ",
             tensor.shape());
  return tensor.data<T>(name);
}

// The elements of an input that must hold one value for each of `count` things.
template <class T>
const T* data_sized(Tensor tensor, const char* name, int64_t count, const char* thing) {
  LZ_REQUIRE(tensor.size() == count, name, " must have one value for each ", thing, " (", count,
             "), got shape ", tensor.shape());
  return tensor.data<T>(name);
}

// The sum of term(i). It keeps several partial sums, so that it vectorises, and empties them often
// into a double, so that the error does not grow with the count.
template <class Term>
[[gnu::always_inline]] inline double sum_of(int64_t count, Term term) {
  using T = decltype(term(0));
  constexpr int kLanes = 16;
  double total = 0;
  int64_t i = 0;
  while (count - i >= kLanes) {
    T lanes[kLanes] = {};
    const int64_t rounds = std::min<int64_t>((count - i) / kLanes, 64);
    for (int64_t round = 0; round < rounds; round++, i += kLanes) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; lane++) lanes[lane] += term(i + lane);
    }
    for (int lane = 0; lane < kLanes / 2; lane++) lanes[lane] += lanes[lane + kLanes / 2];
    for (int lane = 0; lane < kLanes / 2; lane++) total += lanes[lane];
  }
  T rest = 0;
#pragma GCC unroll 1
  for (; i < count; i++) rest += term(i);
  return total + rest;
}

}  // namespace lz::nn
