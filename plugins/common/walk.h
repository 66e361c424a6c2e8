// Visits a row-major result in order, and tracks where its elements lie in strided operands.
#pragma once

#include <array>

#include "common/tensor.h"

namespace lz {

// Elements for each thread of a loop that is bound by memory. Fewer do not repay waking it.
constexpr int64_t kStreamGrain = 1 << 16;

// The grain for items that hold `elements` each.
inline int64_t grain_for(int64_t elements) { return kStreamGrain / (elements + 1) + 1; }

// Row-major strides, with 0 on axes of size 1 so that they broadcast.
inline Shape broadcast_strides(Dims shape) {
  Shape strides(shape);
  int64_t stride = 1;
  for (int axis = strides.size() - 1; axis >= 0; axis--) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return strides;
}

template <int kOperands>
class Walk {
 public:
  using Offsets = std::array<int64_t, kOperands>;

  struct Axis {
    int64_t size;
    Offsets strides;
  };

  Walk() { axes_[0] = {1, {}}; }

  // Outermost first. An axis joins the one before it where every operand allows, so that runs are
  // as long as they can be.
  void add_axis(int64_t size, Offsets strides) {
    if (size == 1) return;
    size_ *= size;
    Axis& last = axes_[last_];
    bool continues = true;
    for (int i = 0; i < kOperands; i++) continues &= last.strides[i] == strides[i] * size;
    if (continues || last.size == 1) {
      last = {last.size * size, strides};
    } else {
      axes_[++last_] = {size, strides};
    }
  }

  int64_t size() const { return size_; }
  std::span<const Axis> axes() const { return {axes_, axes_ + last_ + 1}; }
  // How far an operand moves for each element of a run.
  int64_t step(int operand) const { return axes_[last_].strides[operand]; }

  // Calls body(position, offsets, count) for each run along the innermost axis in [begin, end).
  template <class Body>
  void for_each_run(int64_t begin, int64_t end, Body body) const {
    if (begin >= end) return;
    int64_t index[LZ_MAX_DIMS];
    Offsets offsets{};
    const auto move = [&](int axis, int64_t distance) {
      index[axis] += distance;
      for (int i = 0; i < kOperands; i++) offsets[i] += distance * axes_[axis].strides[i];
    };
    int64_t rest = begin;
    for (int axis = last_; axis >= 0; axis--) {
      index[axis] = 0;
      if (!rest) continue;
      move(axis, rest % axes_[axis].size);
      rest /= axes_[axis].size;
    }
    for (int64_t position = begin;;) {
      const int64_t count = std::min(axes_[last_].size - index[last_], end - position);
      body(position, offsets, count);
      position += count;
      if (position == end) return;
      int axis = last_;
      do {
        move(axis, -index[axis]);
        move(--axis, 1);
      } while (index[axis] == axes_[axis].size);
    }
  }

 private:
  Axis axes_[LZ_MAX_DIMS];
  int last_ = 0;
  int64_t size_ = 1;
};

}  // namespace lz
