#include "math/reduction.h"

#include <algorithm>

namespace lz {
namespace {

// A row is folded in chunks of this length, each in independent lanes that vectorise.
constexpr int64_t kChunk = 4096;
constexpr int kLanes = 16;
// Columns are folded in tiles whose totals stay in the first cache.
constexpr int64_t kTile = 1024;

template <class Function, class T>
using Total =
    std::conditional_t<std::is_same_v<Function, Plus> && std::is_same_v<T, float>, double, T>;

template <class Function, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_same_v<Function, Plus>) return 0;
  const T top = Limits::has_infinity ? Limits::infinity() : Limits::max();
  if constexpr (std::is_same_v<Function, Smaller>) return top;
  return Limits::has_infinity ? -top : Limits::lowest();
}

template <class Function, class Sum, class Element>
[[gnu::always_inline]] inline Sum fold_lanes(int64_t count, Element element) {
  Sum total = identity<Function, Sum>();
  int64_t i = 0;
  if (count >= kLanes) {
    Sum lanes[kLanes];
    for (Sum& lane : lanes) lane = total;
    for (; i + kLanes <= count; i += kLanes) {
      // Kept as a loop, it is vectorised as one; unrolled, its selects stay scalar.
#pragma GCC unroll 4
      for (int lane = 0; lane < kLanes; lane++) {
        lanes[lane] = Function::apply(lanes[lane], element(i + lane));
      }
    }
    for (Sum lane : lanes) total = Function::apply(total, lane);
  }
  for (; i < count; i++) total = Function::apply(total, element(i));
  return total;
}

template <class Function, class T>
LZ_HOT Total<Function, T> fold_run(const T* x, int64_t count) {
  using Sum = Total<Function, T>;
  return fold_lanes<Function, Sum>(count, [=](int64_t i) { return Sum{x[i]}; });
}

template <class T>
LZ_HOT double dot_run(const T* a, const T* b, int64_t count) {
  return fold_lanes<Plus, double>(count, [=](int64_t i) { return double{a[i]} * b[i]; });
}

template <class Function, class T>
LZ_HOT void fold_columns(const T* x, int64_t rows, int64_t stride, int64_t width,
                         Total<Function, T>* __restrict totals) {
  using Sum = Total<Function, T>;
  for (int64_t i = 0; i < width; i++) totals[i] = x[i];
  for (int64_t row = 1; row < rows; row++) {
    const T* next = x + row * stride;
    for (int64_t i = 0; i < width; i++) totals[i] = Function::apply(totals[i], Sum{next[i]});
  }
}

int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

// Reduces [outer, length, inner] to [outer, inner]. None of them is 0.
struct Pass {
  int64_t outer, length, inner;
  bool averages;

  template <class T, class Sum>
  T finish(Sum total) const {
    return static_cast<T>(averages ? total / static_cast<Sum>(length) : total);
  }
};

template <class Function, class T>
void fold_rows(Call call, Pass pass, const T* x, T* y) {
  if (pass.length <= kChunk) {
    return call.parallel_for(pass.outer, grain_for(pass.length), [=](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row++) {
        y[row] = pass.finish<T>(fold_run<Function>(x + row * pass.length, pass.length));
      }
    });
  }
  const int64_t chunks = pieces(pass.length, kChunk);
  auto* totals = call.scratch<Total<Function, T>>(pass.outer * chunks);
  call.parallel_for(pass.outer * chunks, grain_for(kChunk), [=](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; item++) {
      const int64_t start = item % chunks * kChunk;
      totals[item] = fold_run<Function>(x + item / chunks * pass.length + start,
                                        std::min(kChunk, pass.length - start));
    }
  });
  for (int64_t row = 0; row < pass.outer; row++) {
    y[row] = pass.finish<T>(fold_run<Function>(totals + row * chunks, chunks));
  }
}

template <class Function, class T>
void run_pass(Call call, Pass pass, const void* from, void* to) {
  const T* x = static_cast<const T*>(from);
  T* y = static_cast<T*>(to);
  if (pass.inner == 1) return fold_rows<Function>(call, pass, x, y);
  // Threads share out the columns, in ranges wide enough to read whole pages.
  const int64_t grain = std::max(grain_for(pass.length), std::min(pass.inner, kTile / 4));
  call.parallel_for(pass.outer * pass.inner, grain, [=](int64_t begin, int64_t end) {
    Total<Function, T> totals[kTile];
    int64_t block = begin / pass.inner, column = begin % pass.inner;
    while (begin < end) {
      const int64_t width = std::min(kTile, std::min(pass.inner - column, end - begin));
      fold_columns<Function>(x + block * pass.length * pass.inner + column, pass.length, pass.inner,
                             width, totals);
      for (int64_t i = 0; i < width; i++) y[begin + i] = pass.finish<T>(totals[i]);
      begin += width;
      column += width;
      if (column == pass.inner) block++, column = 0;
    }
  });
}

using PassRunner = void (*)(Call, Pass, const void*, void*);

template <class T>
PassRunner runner_of(Reduction reduction) {
  if (reduction == Reduction::kMax) return run_pass<Larger, T>;
  if (reduction == Reduction::kMin) return run_pass<Smaller, T>;
  return run_pass<Plus, T>;
}

void fill_for_no_elements(Reduction reduction, MutableTensor y) {
  dispatch_number(y.dtype(), "x", [&]<class T>() {
    const T value = reduction == Reduction::kMax   ? std::numeric_limits<T>::lowest()
                    : reduction == Reduction::kMin ? std::numeric_limits<T>::max()
                                                   : 0;
    std::fill_n(y.data<T>(), y.size(), value);
  });
}

}  // namespace

void reduce(Call call, Reduction reduction, Operand x, MutableTensor y, Dims kept) {
  const bool averages = reduction == Reduction::kMean;
  PassRunner runner = nullptr;
  const auto choose = [&]<class T>() { runner = runner_of<T>(reduction); };
  averages ? dispatch_floating(y.dtype(), "x", choose) : dispatch_number(y.dtype(), "x", choose);

  // With the strides of y, neighbouring axes merge if both are reduced or both are kept.
  const Shape strides = broadcast_strides(kept);
  Walk<1> walk;
  for (int axis = 0; axis < strides.size(); axis++) walk.add_axis(x.shape[axis], {strides[axis]});
  if (walk.size() == 0) return fill_for_no_elements(reduction, y);
  if (walk.size() == y.size()) return static_cast<void>(std::memcpy(y.raw(), x.data, y.bytes()));

  // One pass for each run of reduced axes, from the innermost outward.
  Pass pass{walk.size(), 1, 1, averages};
  const void* from = x.data;
  for (auto axis = walk.axes().rbegin(); axis != walk.axes().rend(); ++axis) {
    pass.outer /= axis->size;
    if (axis->strides[0] != 0) {
      pass.inner *= axis->size;
      continue;
    }
    pass.length = axis->size;
    const int64_t size = pass.outer * pass.inner;
    char* to = size == y.size() ? y.raw() : call.scratch<char>(size * y.item_bytes());
    runner(call, pass, from, to);
    from = to;
  }
}

void spread(Call call, Reduction reduction, Tensor dy, Dims kept, MutableTensor dx) {
  const Shape strides = broadcast_strides(kept);
  Walk<1> walk;
  for (int axis = 0; axis < dx.ndim(); axis++) walk.add_axis(dx.dim(axis), {strides[axis]});
  const auto repeat = [&]<class T>() {
    if (walk.size() == 0) return;
    const T* shares = elements<T>(dy);
    if (reduction == Reduction::kMean) {
      T* divided = call.scratch<T>(dy.size());
      const T count = static_cast<T>(walk.size() / dy.size());
      for (int64_t i = 0, size = dy.size(); i < size; i++) divided[i] = shares[i] / count;
      shares = divided;
    }
    T* result = dx.data<T>();
    call.parallel_for(walk.size(), kStreamGrain, [&](int64_t begin, int64_t end) {
      walk.for_each_run(begin, end, [&](int64_t position, const auto& offsets, int64_t count) {
        if (walk.step(0) == 0) {
          std::fill_n(result + position, count, shares[offsets[0]]);
        } else {
          std::copy_n(shares + offsets[0], count, result + position);
        }
      });
    });
  };
  reduction == Reduction::kMean ? dispatch_floating(dy.dtype(), "dy", repeat)
                                : dispatch_number(dy.dtype(), "dy", repeat);
}

template <class T>
double dot(Call call, const T* a, const T* b, int64_t count) {
  if (count <= kChunk) return dot_run(a, b, count);
  const int64_t chunks = pieces(count, kChunk);
  double* totals = call.scratch<double>(chunks);
  call.parallel_for(chunks, grain_for(kChunk), [=](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; chunk++) {
      const int64_t start = chunk * kChunk;
      totals[chunk] = dot_run(a + start, b + start, std::min(kChunk, count - start));
    }
  });
  return fold_run<Plus>(totals, chunks);
}

template double dot(Call, const float*, const float*, int64_t);
template double dot(Call, const double*, const double*, int64_t);

}  // namespace lz
