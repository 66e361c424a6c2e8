// Fills with one value, and with a list of them.
#include "tensor/fill.h"

#include <algorithm>

#include "common/data_type.h"

namespace lz {
namespace {

// Integers and bools must be exact. Floats are rounded.
template <class T>
T element_of(const LzAttribute& values, int64_t index) {
  if constexpr (std::is_integral_v<T>) {
    const double real = values.floats[index];
    const bool is_whole = values.ints || (real < 0x1p63 && convert<int64_t>(real) == real);
    const int64_t whole = values.ints ? values.ints[index] : convert<int64_t>(real);
    LZ_REQUIRE(is_whole, real, " is not a value of ", dtype_of<T>());
    LZ_REQUIRE(
        static_cast<int64_t>(static_cast<T>(whole)) == whole && (whole >= 0 || std::is_signed_v<T>),
        whole, " is not a value of ", dtype_of<T>());
    return static_cast<T>(whole);
  } else {
    return convert<T>(values.floats[index]);
  }
}

void write_numbers(const LzAttribute& values, LzDType dtype, void* to) {
  LZ_REQUIRE(values.floats || values.count == 0, "cannot fill ", dtype, " with text");
  dispatch_real(dtype, "the result", [&]<class T>() {
    for (int64_t i = 0; i < values.count; i++) static_cast<T*>(to)[i] = element_of<T>(values, i);
  });
}

template <class Word>
void repeat_word(Call call, MutableTensor y, const void* element) {
  Word word;
  std::memcpy(&word, element, sizeof word);
  Word* to = reinterpret_cast<Word*>(y.raw());
  call.parallel_for(y.size(), kStreamGrain,
                    [=](int64_t begin, int64_t end) { std::fill(to + begin, to + end, word); });
}

// `element` is one of y's dtype, which is real or a string.
void repeat(Call call, MutableTensor y, const void* element) {
  if (y.holds_strings()) {
    const auto* text = static_cast<const LzString*>(element);
    for (int64_t i = 0, n = y.size(); i < n; i++) call.set_string(y, i, {text->data, text->size});
    return;
  }
  switch (y.item_bytes()) {
    case 1: return repeat_word<uint8_t>(call, y, element);
    case 2: return repeat_word<uint16_t>(call, y, element);
    case 4: return repeat_word<uint32_t>(call, y, element);
    default: return repeat_word<uint64_t>(call, y, element);
  }
}

class ConstantFill {
 public:
  explicit ConstantFill(Call call) : shape_(call) {
    const LzAttribute* value = call.attribute("value");
    LZ_REQUIRE(!value || value->count == 1, "value must be one number or string");
    LZ_REQUIRE(!value || call.num_inputs() < 2,
               "value is given both as an input and as an attribute");
    dtype_ = call.has("dtype")         ? data_type_attribute(call, "dtype").dtype
             : value && value->strings ? LZ_STRING
             : value && value->ints    ? LZ_INT64
                                       : LZ_FLOAT32;
    if (dtype_.code == LZ_CODE_STRING) {
      LZ_REQUIRE(!value || value->strings, "cannot fill strings with a number");
      const LzString text = lz_string(call.get(), "value");
      std::memcpy(element_, &text, sizeof text);
    } else if (value) {
      write_numbers(*value, dtype_, element_);
    }
  }

  void run(Call call) const {
    const void* element = element_;
    if (call.num_inputs() == 2) {
      const Tensor value = call.input(1);
      LZ_REQUIRE(value.size() == 1 && lz_same_dtype(value.dtype(), dtype_),
                 "the value must be one ", dtype_, ", as dtype says, got ", value);
      element = value.raw();
    }
    repeat(call, call.output(0, dtype_, shape_(call)), element);
  }

 private:
  FillShape shape_;
  LzDType dtype_;
  alignas(LzString) char element_[sizeof(LzString)] = {};
};

void fill_like(Call call) {
  const Tensor x = call.input(0);
  alignas(uint64_t) char element[sizeof(uint64_t)];
  write_numbers(*call.attribute("value"), x.dtype(), element);
  repeat(call, call.output(0, x.dtype(), x.shape()), element);
}

// Checked before the output is made, so that a wrong shape asks for no memory.
Shape shape_of_size(Call call, int64_t count) {
  const Shape shape = FillShape(call)(call);
  int64_t size = 1;
  bool overflows = false;
  for (int64_t dim : shape) overflows |= __builtin_mul_overflow(size, dim, &size);
  LZ_REQUIRE(!overflows && size == count, count, " values do not fill shape ", Dims(shape));
  return shape;
}

void fill_with_values(Call call, LzDType dtype) {
  const LzAttribute& values = *call.attribute("values");
  const MutableTensor y = call.output(0, dtype, shape_of_size(call, values.count));
  if (!y.holds_strings()) return write_numbers(values, dtype, y.raw());
  LZ_REQUIRE(values.strings || values.count == 0, "cannot fill strings with numbers");
  for (int64_t i = 0; i < values.count; i++) {
    call.set_string(y, i, {values.strings[i].data, values.strings[i].size});
  }
}

void given_fill(Call call) { fill_with_values(call, data_type_attribute(call, "dtype").dtype); }

template <class T>
void typed_fill(Call call) {
  fill_with_values(call, dtype_of<T>());
}

void byte_string_fill(Call call) {
  const std::span<const LzString> values = call.texts("values");
  LZ_REQUIRE(values.size() == 1, "values must be one string, got ", values.size());
  const auto [data, size] = values[0];
  std::memcpy(call.output<uint8_t>(0, shape_of_size(call, size)), data, size);
}

}  // namespace

LZ_ARRAY_OP(constant_fill,
            "ConstantFill(like?, element?; any value?, any dtype?, " LZ_FILL_ATTRIBUTES ") -> y",
            "Fills with value, or element, or 0. dtype is the number or name of a data type; by "
            "default float32, or int64 for an integer value." LZ_FILL_DOC,
            LZ_CLASS(ConstantFill), .gradient = "none");
LZ_ARRAY_OP(fill_like, "FillLike(x; float value=0) -> y",
            "Fills the dtype and shape of x with value.", LZ_FUNCTION(fill_like),
            .gradient = "none");
LZ_ARRAY_OP(given_tensor_fill,
            "GivenTensorFill(like?; any values, any dtype=1, " LZ_FILL_ATTRIBUTES ") -> y",
            "A tensor of these values: float32, or the data type that dtype names." LZ_FILL_DOC,
            LZ_FUNCTION(given_fill), .gradient = "none");

#define LZ_GIVEN_FILL(name, list, doc, ...)                                         \
  LZ_ARRAY_OP(name, #name "(like?; " #list " values, " LZ_FILL_ATTRIBUTES ") -> y", \
              doc LZ_FILL_DOC, LZ_FUNCTION(__VA_ARGS__), .gradient = "none")

LZ_GIVEN_FILL(GivenTensorDoubleFill, floats, "These values, as float64.", typed_fill<double>);
LZ_GIVEN_FILL(GivenTensorInt16Fill, ints, "These values, as int16.", typed_fill<int16_t>);
LZ_GIVEN_FILL(GivenTensorIntFill, ints, "These values, as int32.", typed_fill<int32_t>);
LZ_GIVEN_FILL(GivenTensorInt64Fill, ints, "These values, as int64.", typed_fill<int64_t>);
LZ_GIVEN_FILL(GivenTensorBoolFill, ints, "These values, as bool.", typed_fill<bool>);
LZ_GIVEN_FILL(GivenTensorStringFill, strings, "These strings.", typed_fill<LzString>);
LZ_GIVEN_FILL(GivenTensorByteStringToUInt8Fill, strings, "The bytes of one string, as uint8.",
              byte_string_fill);

}  // namespace lz
