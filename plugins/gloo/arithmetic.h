// The sums and divisions that the collectives do on their own rank.
#pragma once

#include "common/operator.h"

namespace lz::collective {

template <class T>
LZ_HOT void add_arrays(T* __restrict total, const T* __restrict term, size_t count) {
  for (size_t i = 0; i < count; i++) total[i] = T(total[i] + term[i]);
}

template <class T>
LZ_HOT void divide_array(T* data, int64_t count, int divisor) {
  for (int64_t i = 0; i < count; i++) data[i] = T(data[i] / static_cast<float>(divisor));
}

// Gloo's algorithms depend only on the width of an element, so dtypes of one width share them.
template <class Word>
using Adder = void (*)(Word*, const Word*, size_t);

// Calls body(adder) with the one for `dtype`. Integers wrap around, as NumPy's do.
template <class Body>
void with_adder(LzDType dtype, Body body) {
  dispatch<Half, float, double, int32_t, int64_t>(dtype, "the tensors", [&]<class T>() {
    using Word = std::conditional_t<sizeof(T) == 2, uint16_t,
                                    std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
    using Number = std::conditional_t<std::is_integral_v<T>, Word, T>;
    body(+[](Word* total, const Word* term, size_t count) {
      add_arrays(reinterpret_cast<Number*>(total), reinterpret_cast<const Number*>(term), count);
    });
  });
}

inline void require_summable(LzDType dtype) {
  with_adder(dtype, [](auto) {});
}

inline void accumulate(MutableTensor total, Tensor term) {
  with_adder(total.dtype(), [&]<class Word>(Adder<Word> add) {
    add(reinterpret_cast<Word*>(total.raw()), reinterpret_cast<const Word*>(term.raw()),
        total.size());
  });
}

inline void divide(LzDType dtype, char* data, int64_t count, int divisor) {
  dispatch<Half, float, double>(dtype, "tensors to average", [&]<class T>() {
    divide_array(reinterpret_cast<T*>(data), count, divisor);
  });
}

}  // namespace lz::collective
