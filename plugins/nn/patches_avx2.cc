#include "nn/patches_avx2.h"

#ifdef __x86_64__

#include <immintrin.h>

namespace lz::nn::avx2 {
namespace {

// Unsigned, so that one comparison finds the padding on both sides of an axis.
using Lanes = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr int64_t kMaxPosition = 1 << 30;

// A position among the outputs or among the taps, which counts up in row-major order.
struct Position {
  uint32_t along[Geometry::kMaxAxes], sizes[Geometry::kMaxAxes];

  Position(const Geometry& geometry, int64_t Axis::* size, int64_t index) {
    for (int axis = Geometry::kMaxAxes - 1; axis >= 0; axis--) {
      sizes[axis] = geometry.axes[axis].*size;
      along[axis] = index % sizes[axis];
      index /= sizes[axis];
    }
  }

  void advance() {
    if (++along[2] < sizes[2]) return;
    along[2] = 0;
    if (++along[1] < sizes[1]) return;
    along[1] = 0;
    if (++along[0] == sizes[0]) along[0] = 0;
  }
};

// Where the windows of eight consecutive outputs start.
struct Windows {
  Lanes start[Geometry::kMaxAxes];
  Lanes offset;  // Within a plane.
  Lanes present;
  // The distance from each offset to the next if that is always 1 or always 2, and otherwise 0.
  int step = 0;

  LZ_AVX2 Windows(const Geometry& geometry, Position& output, int64_t count) {
    constexpr Lanes kIndex = {0, 1, 2, 3, 4, 5, 6, 7};
    present = kIndex < static_cast<uint32_t>(std::clamp<int64_t>(count, 0, kLanes));
    if (output.along[2] + kLanes <= output.sizes[2]) {
      for (int axis = 0; axis < Geometry::kMaxAxes; axis++)
        start[axis] = Lanes{} + output.along[axis];
      start[2] += kIndex;
      output.along[2] += kLanes - 1;
      output.advance();
    } else {
      for (int lane = 0; lane < kLanes; lane++, output.advance()) {
        for (int axis = 0; axis < Geometry::kMaxAxes; axis++)
          start[axis][lane] = output.along[axis];
      }
    }
    offset = Lanes{};
    for (int index = 0; index < Geometry::kMaxAxes; index++) {
      const Axis& axis = geometry.axes[index];
      start[index] = start[index] * uint32_t(axis.stride) - uint32_t(axis.pad);
      offset = offset * uint32_t(axis.input) + start[index];
    }
    for (uint32_t candidate : {2, 1}) {
      const Lanes error = offset - offset[0] - kIndex * candidate;
      if (_mm256_testz_si256(__m256i(error), __m256i(present))) step = candidate;
    }
  }
};

// One tap of eight windows, in `count` channels. Padding is never read: it is masked to zero.
[[gnu::always_inline]] LZ_AVX2 inline void copy_tap(const float* plane, int64_t plane_size,
                                                    Lanes offset, int step, __m256i inside,
                                                    float* to, int64_t to_stride, int64_t count) {
  const float* from = plane + static_cast<int32_t>(offset[0]);
  if (step == 1) {
    for (; count > 0; count--, from += plane_size, to += to_stride) {
      _mm256_store_ps(to, _mm256_maskload_ps(from, inside));
    }
  } else if (step == 2) {
    const __m256i low = _mm256_cvtepu32_epi64(_mm256_castsi256_si128(inside));
    const __m256i high = _mm256_cvtepu32_epi64(_mm256_extracti128_si256(inside, 1));
    for (; count > 0; count--, from += plane_size, to += to_stride) {
      const __m256 even = _mm256_shuffle_ps(_mm256_maskload_ps(from, low),
                                            _mm256_maskload_ps(from + kLanes, high), 0x88);
      _mm256_store_ps(to, __m256(_mm256_permute4x64_pd(__m256d(even), 0xd8)));
    }
  } else {
    for (; count > 0; count--, plane += plane_size, to += to_stride) {
      _mm256_store_ps(to, _mm256_mask_i32gather_ps(_mm256_setzero_ps(), plane, __m256i(offset),
                                                   __m256(inside), sizeof(float)));
    }
  }
}

LZ_AVX2 void pack(const Patches& patches, const Block& block, float* panels) {
  const Geometry geometry = patches.geometry;
  const int64_t taps = geometry.depth().kernel * geometry.height().kernel * geometry.width().kernel;
  const int64_t rows = block.rows, plane_size = geometry.input_plane;
  const float* first_plane =
      patches.images + (block.item * geometry.channels + block.first_row / taps) * plane_size;
  // Rows of the block from this one on belong to the next channel.
  const int64_t next_channel = taps - block.first_row % taps;
  const int64_t whole_rounds = rows / taps, extra_rows = rows % taps;
  const Position first_tap(geometry, &Axis::kernel, block.first_row);
  Position output(geometry, &Axis::output, block.first_column);

  for (int64_t column = 0; column < block.columns; column += kPanelWidth) {
    const Windows low(geometry, output, block.columns - column);
    const Windows high(geometry, output, block.columns - column - kLanes);
    Position tap = first_tap;
    for (int64_t row = 0; row < std::min(taps, rows); row++, tap.advance()) {
      Lanes low_inside = low.present, high_inside = high.present;
      uint32_t shift = 0;
      for (int index = 0; index < Geometry::kMaxAxes; index++) {
        const Axis& axis = geometry.axes[index];
        const uint32_t reach = tap.along[index] * uint32_t(axis.dilation), size = axis.input;
        low_inside &= low.start[index] + reach < size;
        high_inside &= high.start[index] + reach < size;
        shift = shift * size + reach;
      }
      const float* plane = first_plane + (row >= next_channel ? plane_size : 0);
      float* to = panels + column * rows + row * kPanelWidth;
      const int64_t channels = whole_rounds + (row < extra_rows);
      copy_tap(plane, plane_size, low.offset + shift, low.step, __m256i(low_inside), to,
               taps * kPanelWidth, channels);
      copy_tap(plane, plane_size, high.offset + shift, high.step, __m256i(high_inside), to + kLanes,
               taps * kPanelWidth, channels);
    }
  }
}

}  // namespace

bool can_pack_patches(const Geometry& geometry) {
  return geometry.input_plane < kMaxPosition &&
         std::all_of(
             geometry.axes, geometry.axes + Geometry::kMaxAxes,
             [](const Axis& axis) {
               return axis.pad < kMaxPosition &&
                      axis.source(axis.output - 1, axis.kernel - 1) < kMaxPosition;
             });
}

void pack_patches(const void* patches, const Block& block, float* panels) {
  pack(*static_cast<const Patches*>(patches), block, panels);
}

}  // namespace lz::nn::avx2

#endif
