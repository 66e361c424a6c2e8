// Reductions over any axes. Floats are summed as doubles, in an order that depends on the shape
// alone, so a result is accurate and the same on any number of threads.
#pragma once

#include "math/broadcast.h"

namespace lz {

// Over no elements, a mean is 0, and an extreme is the far end of the dtype's finite range.
enum class Reduction { kSum, kMean, kMax, kMin };

// Fills y from x, which has its dtype. `kept` is the shape of x with 1 on each reduced axis.
void reduce(Call call, Reduction reduction, Operand x, MutableTensor y, Dims kept);

// The gradient of a sum or mean: repeats dy, of shape `kept`, to fill dx.
void spread(Call call, Reduction reduction, Tensor dy, Dims kept, MutableTensor dx);

// For float and double.
template <class T>
double dot(Call call, const T* a, const T* b, int64_t count);

}  // namespace lz
