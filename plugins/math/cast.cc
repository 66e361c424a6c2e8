// Cast.
#include "math/elementwise.h"

namespace lz {
namespace {

using Converter = void (*)(const char* from, char* to, int64_t count);

template <class From, class To>
[[gnu::always_inline]] inline void convert_run(const char* from, char* to, int64_t count) {
  const auto* x = reinterpret_cast<const Stored<From>*>(from);
  auto* y = reinterpret_cast<Stored<To>*>(to);
  LZ_ELEMENTWISE
  for (int64_t i = 0; i < count; i++) y[i] = convert<To>(From(x[i]));
}

template <class From, class To>
LZ_HOT void convert_hot_run(const char* from, char* to, int64_t count) {
  convert_run<From, To>(from, to, count);
}

// There are over a hundred pairs, so only those with float32 are compiled for each CPU level.
template <class From, class To>
constexpr Converter converter_of() {
  if constexpr (std::is_same_v<From, float> || std::is_same_v<To, float>) {
    return convert_hot_run<From, To>;
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To> && std::is_signed_v<To>) {
    // The bits of an integer that wraps do not depend on whether its type is signed.
    return convert_run<From, std::make_unsigned_t<To>>;
  } else {
    return convert_run<From, To>;
  }
}

template <class T>
void write_decimal(Call call, Tensor x, MutableTensor y) {
  char digits[std::numeric_limits<double>::max_exponent10 + 16];
  for (int64_t i = 0, size = x.size(); i < size; i++) {
    const T value = T(elements<Stored<T>>(x)[i]);
    if constexpr (std::is_integral_v<T>) {
      call.set_string(y, i, join({value}));
    } else {
      snprintf(digits, sizeof digits, "%f", convert<double>(value));
      call.set_string(y, i, digits);
    }
  }
}

void cast_to(Call call, int input, LzDType dtype) {
  const Tensor x = call.input(input);
  if (lz_same_dtype(x.dtype(), dtype)) return static_cast<void>(call.update(0, input));
  if (dtype.code == LZ_CODE_STRING) {
    return dispatch_real(x.dtype(), "x", [&]<class T>() {
      write_decimal<T>(call, x, call.output(0, dtype, x.shape()));
    });
  }
  Converter converter = nullptr;
  dispatch_real(x.dtype(), "x", [&]<class From>() {
    dispatch_real(dtype, "the result", [&]<class To>() { converter = converter_of<From, To>(); });
  });
  const MutableTensor y = call.output(0, dtype, x.shape());
  call.parallel_for(x.size(), kStreamGrain, [&](int64_t begin, int64_t end) {
    converter(x.raw() + begin * x.item_bytes(), y.raw() + begin * y.item_bytes(), end - begin);
  });
}

void cast(Call call) { cast_to(call, 0, data_type_attribute(call, "to").dtype); }

void cast_gradient(Call call) {
  const Tensor x = call.input(0), dy = call.input(1);
  LZ_REQUIRE(x.is_plain() && same_dims(x.shape(), dy.shape()),
             "x and dy must be numbers of one shape, got ", x, " and ", dy);
  cast_to(call, 1, x.dtype());
}

void choose_gradient(Call call) {
  if (!call.has("from_type")) return call.add_gradient({"CastGradient(x, y.grad;) -> x.grad"});
  call.add_gradient({"Cast(y.grad; to=", data_type_attribute(call, "from_type").number,
                     ", from_type=", data_type_attribute(call, "to").number, ") -> x.grad"});
}

}  // namespace

LZ_ARRAY_OP(cast, "Cast(x; any to=1, any from_type?) -> y",
            "Converts to the data type with this number or name. Integers wrap; floats round "
            "toward zero and stop at an integer type's limits, and NaN gives 0. from_type is the "
            "type of the gradient, by default that of x.",
            LZ_FUNCTION(cast), LZ_CHOOSE_GRADIENT(choose_gradient));
LZ_ARRAY_OP(cast_gradient, "CastGradient(x, dy) -> dx", "Converts dy to the dtype of x.",
            LZ_FUNCTION(cast_gradient));

}  // namespace lz
