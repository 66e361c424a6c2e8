// Failures inside a plugin are exceptions; operator.h turns them into a status at the boundary.
#pragma once

#include <lazyops.h>

#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace lz {

using Dims = std::span<const int64_t>;

struct Error {
  LzStatus status;
  std::string message;  // Empty if the host has recorded the cause already.
};

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, LzDType dtype) { text += lz_dtype_name(dtype); }

template <class Number>
  requires std::is_arithmetic_v<Number>
void append(std::string& text, Number number) {
  char digits[32];
  if constexpr (std::is_floating_point_v<Number>) {
    snprintf(digits, sizeof digits, "%g", static_cast<double>(number));
  } else if constexpr (std::is_signed_v<Number>) {
    snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
  } else {
    snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(number));
  }
  text += digits;
}

inline void append(std::string& text, Dims dims) {
  text += '[';
  for (size_t axis = 0; axis < dims.size(); axis++) {
    if (axis) text += ", ";
    append(text, dims[axis]);
  }
  text += ']';
}

// One piece of a message. Erasing its type keeps each check to a few instructions to compile.
class Part {
 public:
  Part(const char* text)
      : value_(text),
        append_([](std::string& to, const void* value) { to += static_cast<const char*>(value); }) {
  }

  template <class T>
    requires(!std::is_convertible_v<T, const char*>)
  Part(const T& value)
      : value_(&value), append_([](std::string& to, const void* erased) {
          append(to, *static_cast<const T*>(erased));
        }) {}

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  const void* value_;
  void (*append_)(std::string&, const void*);
};

[[gnu::cold, gnu::noinline]] inline std::string join(std::initializer_list<Part> parts) {
  std::string text;
  for (const Part& part : parts) part.append_to(text);
  return text;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void raise(LzStatus status,
                                                         std::initializer_list<Part> parts) {
  throw Error{status, join(parts)};
}

// Passes on the failure of a host function.
inline void check(LzStatus status) {
  if (status != LZ_OK) [[unlikely]]
    raise(status, {});
}

template <class T>
T* check(T* result) {
  if (!result) [[unlikely]]
    raise(LZ_FAILED, {});
  return result;
}

// Runs `body`, and puts `context` before the message of an error that it raises itself.
template <class Body>
auto explaining(std::initializer_list<Part> context, Body body) {
  try {
    return body();
  } catch (Error& error) {
    if (!error.message.empty()) error.message.insert(0, join(context));
    throw;
  }
}

}  // namespace lz

// The parts are text, numbers, dtypes, shapes ("[2, 3]") and tensors ("float32 [2, 3]").
#define LZ_FAIL(...) ::lz::raise(LZ_FAILED, {__VA_ARGS__})
#define LZ_REQUIRE(condition, ...) \
  do {                             \
    if (!(condition)) [[unlikely]] \
      LZ_FAIL(__VA_ARGS__);        \
  } while (false)
