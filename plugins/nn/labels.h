// Class labels, as the losses take them.
#pragma once

#include "common/vector_math.h"
#include "nn/loops.h"

namespace lz::nn {

// One int32 or int64 label for each row, all checked to be in range.
class Labels {
 public:
  Labels(Tensor tensor, int64_t rows, int64_t classes) : data_(tensor.raw()) {
    dispatch<int32_t, int64_t>(tensor.dtype(), "label", [&]<class Index>() {
      const Index* labels = data_sized<Index>(tensor, "label", rows, "row");
      for (int64_t row = 0; labels && row < rows; row++) {
        LZ_REQUIRE(labels[row] >= 0 && labels[row] < classes, "label ", labels[row], " of row ",
                   int64_t{row}, " is out of range for ", classes, " classes");
      }
      wide_ = sizeof(Index) == 8;
    });
  }

  int64_t operator[](int64_t row) const {
    return wide_ ? static_cast<const int64_t*>(data_)[row]
                 : static_cast<const int32_t*>(data_)[row];
  }

 private:
  const void* data_;
  bool wide_;
};

// A probability that a cross-entropy can take the logarithm of. NaN stays NaN.
template <class T>
[[gnu::always_inline]] inline T above_zero(T probability) {
  constexpr T kSmallest = T(1e-20);
  return probability < kSmallest ? kSmallest : probability;
}

}  // namespace lz::nn
