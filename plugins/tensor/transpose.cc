// Transpose.
#include "tensor/movement.h"

namespace lz {
namespace {

// Without axes, they are reversed.
Shape permutation(Dims axes, int rank) {
  LZ_REQUIRE(axes.empty() || std::ssize(axes) == rank, "axes ", axes, " must list each of the ",
             rank, " axes of x");
  Shape order;
  uint64_t seen = 0;
  for (int i = 0; i < rank; i++) {
    int64_t axis = axes.empty() ? rank - 1 - i : axes[i];
    if (axis < 0) axis += rank;
    LZ_REQUIRE(axis >= 0 && axis < rank && !(seen >> axis & 1), "axes ", axes,
               " must list each axis once");
    seen |= uint64_t{1} << axis;
    order.push_back(axis);
  }
  return order;
}

// A band of this many rows of the result is written at once, so that each line that is read from
// the source is used in whole.
constexpr int64_t kBand = 16;

// to[row * to_pitch + column] = from[row + column * from_pitch], in items.
template <size_t kBytes>
void transpose_band(char* __restrict to, int64_t to_pitch, const char* __restrict from,
                    int64_t from_pitch, int64_t rows, int64_t columns) {
  for (int64_t start = 0; start < columns; start += kBand) {
    const int64_t stop = std::min(start + kBand, columns);
    for (int64_t row = 0; row < rows; row++) {
      for (int64_t column = start; column < stop; column++) {
        std::memcpy(to + (row * to_pitch + column) * kBytes,
                    from + (row + column * from_pitch) * kBytes, kBytes);
      }
    }
  }
}

// For a walk whose innermost axis is not contiguous in the source, so that another one is.
void transpose_matrices(Call call, const Walk<1>& walk, const char* from, char* to, size_t bytes) {
  const auto transpose = bytes == 1   ? transpose_band<1>
                         : bytes == 2 ? transpose_band<2>
                         : bytes == 4 ? transpose_band<4>
                         : bytes == 8 ? transpose_band<8>
                                      : transpose_band<16>;
  Walk<2> matrices;
  int64_t rows = 0, to_pitch = 0, to_stride = walk.size();
  for (const auto& axis : walk.axes().first(walk.axes().size() - 1)) {
    to_stride /= axis.size;
    if (axis.strides[0] == 1) {
      rows = axis.size;
      to_pitch = to_stride;
    } else {
      matrices.add_axis(axis.size, {axis.strides[0], to_stride});
    }
  }
  const int64_t columns = walk.axes().back().size, bands = (rows + kBand - 1) / kBand;
  const int64_t grain = grain_for(std::min(rows, kBand) * columns);
  call.parallel_for(matrices.size() * bands, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; item++) {
      const int64_t matrix = item / bands, row = item % bands * kBand;
      matrices.for_each_run(matrix, matrix + 1, [&](int64_t, const auto& offsets, int64_t) {
        transpose(to + (offsets[1] + row * to_pitch) * bytes, to_pitch,
                  from + (offsets[0] + row) * bytes, walk.step(0), std::min(kBand, rows - row),
                  columns);
      });
    }
  });
}

void transpose(Call call) {
  const Tensor x = call.input(0);
  const Shape strides = broadcast_strides(x.shape());
  Shape shape;
  Walk<1> walk;
  for (const int64_t axis : permutation(call.integers("axes"), x.ndim())) {
    shape.push_back(x.dim(static_cast<int>(axis)));
    walk.add_axis(x.dim(static_cast<int>(axis)), {strides[static_cast<int>(axis)]});
  }
  const Destination y(call, 0, x, shape);
  if (y.size() == 0) return;
  const size_t bytes = x.item_bytes();
  if (walk.step(0) > 1) {
    transpose_matrices(call, walk, x.raw(), y.data(), bytes);
  } else {
    call.parallel_for(walk.size(), kStreamGrain, [&](int64_t begin, int64_t end) {
      walk.for_each_run(begin, end, [&](int64_t position, const auto& offsets, int64_t count) {
        copy_bytes(y.data() + position * bytes, x.raw() + offsets[0] * bytes, count * bytes);
      });
    });
  }
  y.finish();
}

void choose_gradient(Call call) {
  const Dims axes = call.integers("axes");
  if (axes.empty()) return call.add_gradient({"Transpose(y.grad) -> x.grad"});
  const Shape order = permutation(axes, static_cast<int>(Shape(axes).size()));
  Shape inverse = order;
  for (int axis = 0; axis < order.size(); axis++) inverse[static_cast<int>(order[axis])] = axis;
  call.add_gradient({"Transpose(y.grad; *, axes=", Dims(inverse), ") -> x.grad"});
}

}  // namespace

LZ_ARRAY_OP(transpose, "Transpose(x; ints axes?) -> y",
            "Axis i of y is axis axes[i] of x. Without axes, their order is reversed.",
            LZ_FUNCTION(transpose), LZ_CHOOSE_GRADIENT(choose_gradient));

}  // namespace lz
