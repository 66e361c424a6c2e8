// Layers compute 16-bit floats in float32: inputs are widened, and outputs rounded once.
#pragma once

#include "nn/loops.h"

namespace lz::nn {

template <class Stored>
using Wide = std::conditional_t<kIsShortFloat<Stored>, float, Stored>;

// Runs body<Stored, Wide<Stored>>() for a tensor of any floating type.
template <class Body>
void dispatch_floating(Tensor tensor, const char* name, Body&& body) {
  dispatch<float, double, Half, BFloat16>(tensor.dtype(), name, [&]<class Stored>() {
    body.template operator()<Stored, Wide<Stored>>();
  });
}

template <class From, class To>
LZ_HOT void convert_values(const From* from, To* to, int64_t count) {
  for (int64_t i = 0; i < count; i++) to[i] = To(from[i]);
}

template <class Stored>
const Wide<Stored>* widen(Call call, const Stored* values, int64_t count) {
  if constexpr (kIsShortFloat<Stored>) {
    if (!values) return nullptr;
    float* wide = call.scratch<float>(count);
    convert_values(values, wide, count);
    return wide;
  } else {
    return values;
  }
}

template <class Stored>
const Wide<Stored>* read_wide(Call call, Tensor tensor, const char* name) {
  return widen(call, tensor.data<Stored>(name), tensor.size());
}

// Makes an output, which fill(Wide<Stored>*) writes unless it is empty.
template <class Stored, class Fill>
void write_wide(Call call, int index, Dims shape, Fill fill) {
  const MutableTensor output = call.output(index, dtype_of<Stored>(), shape);
  const int64_t count = output.size();
  if (count == 0 || !output.has_data()) return;
  if constexpr (kIsShortFloat<Stored>) {
    float* wide = call.scratch<float>(count);
    fill(wide);
    convert_values(wide, output.data<Stored>(), count);
  } else {
    fill(output.data<Stored>());
  }
}

}  // namespace lz::nn
