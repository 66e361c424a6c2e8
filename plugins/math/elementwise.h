// The scalar functions and the loops that the elementwise operators share.
#pragma once

#include "common/data_type.h"
#include "common/walk.h"

// For a loop whose output is either apart from an input or the very same memory.
#ifdef __clang__
#define LZ_ELEMENTWISE _Pragma("clang loop vectorize(assume_safety)")
#else
#define LZ_ELEMENTWISE _Pragma("GCC ivdep")
#endif

namespace lz {

template <class Body>
void dispatch_floating(LzDType dtype, const char* name, Body&& body) {
  dispatch<float, double>(dtype, name, body);
}

template <class Body>
void dispatch_number(LzDType dtype, const char* name, Body&& body) {
  dispatch<float, double, int32_t, int64_t>(dtype, name, body);
}

template <class T>
const T* elements(Tensor tensor) {
  return reinterpret_cast<const T*>(tensor.raw());
}

inline void require_alike(Tensor a, const char* a_name, Tensor b, const char* b_name) {
  LZ_REQUIRE(lz_same_dtype(a.dtype(), b.dtype()) && same_dims(a.shape(), b.shape()), a_name,
             " and ", b_name, " must have one dtype and shape, got ", a, " and ", b);
}

// Integers are computed unsigned, so that they wrap as in NumPy and never overflow.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

struct Plus {
  template <class T>
  static T apply(T a, T b) {
    return static_cast<T>(wrapping(a) + wrapping(b));
  }
};

struct Times {
  template <class T>
  static T apply(T a, T b) {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
};

// NaN wins, from either side.
struct Larger {
  template <class T>
  static T apply(T a, T b) {
    return (b > a) | (b != b) ? b : a;
  }
};

struct Smaller {
  template <class T>
  static T apply(T a, T b) {
    return (b < a) | (b != b) ? b : a;
  }
};

// Which operand, if any, is one element that stands for the whole run.
enum class Repeat { kNeither, kFirst, kSecond };

// A binary function on one dtype. With its types erased, the code around it is compiled once.
struct Kernel {
  void (*run)(const void* a, const void* b, void* c, int64_t count, Repeat repeat);
  int32_t input_bytes;
  LzDType result;
};

template <class Function, class T>
using ResultOf = decltype(Function::apply(T{}, T{}));

template <class Function, class T>
LZ_HOT void combine_run(const void* first, const void* second, void* result, int64_t count,
                        Repeat repeat) {
  const auto* a = static_cast<const Stored<T>*>(first);
  const auto* b = static_cast<const Stored<T>*>(second);
  auto* c = static_cast<Stored<ResultOf<Function, T>>*>(result);
  if (repeat == Repeat::kNeither) {
    LZ_ELEMENTWISE
    for (int64_t i = 0; i < count; i++) c[i] = Function::apply(T(a[i]), T(b[i]));
  } else if (repeat == Repeat::kFirst) {
    const T repeated = *a;
    LZ_ELEMENTWISE
    for (int64_t i = 0; i < count; i++) c[i] = Function::apply(repeated, T(b[i]));
  } else {
    const T repeated = *b;
    LZ_ELEMENTWISE
    for (int64_t i = 0; i < count; i++) c[i] = Function::apply(T(a[i]), repeated);
  }
}

template <class Function, class T>
constexpr Kernel kernel_of() {
  return {combine_run<Function, T>, sizeof(T), dtype_of<ResultOf<Function, T>>()};
}

template <class Function, class T, class... Inputs>
LZ_HOT void map_run(Function function, T* y, int64_t count, const Inputs*... x) {
  LZ_ELEMENTWISE
  for (int64_t i = 0; i < count; i++) y[i] = function(x[i]...);
}

// y[i] = function(x[i]...)
template <int64_t kGrain = kStreamGrain, class Function, class T, class... Inputs>
void map(Call call, Function function, T* y, int64_t count, const Inputs*... x) {
  call.parallel_for(count, kGrain, [=](int64_t begin, int64_t end) {
    map_run(function, y + begin, end - begin, (x + begin)...);
  });
}

}  // namespace lz
