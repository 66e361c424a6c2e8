// Slice.
#include "tensor/movement.h"

namespace lz {
namespace {

// The part of input 0 that starts and ends select.
class Window {
 public:
  Window(Call call, int bound_inputs) : call_(call), x_(call.input(0)), shape_(x_.shape()) {
    LZ_REQUIRE(bound_inputs != 1, "give both starts and ends as inputs, or neither");
    const Dims starts = input_or_attribute(call, 1, bound_inputs, "starts");
    const Dims ends = input_or_attribute(call, 2, bound_inputs, "ends");
    LZ_REQUIRE(starts.size() == ends.size() && std::ssize(starts) <= x_.ndim(), "starts ", starts,
               " and ends ", ends, " must be of one length, at most the rank of ", x_.shape());
    const Shape strides = broadcast_strides(x_.shape());
    for (int axis = 0; axis < x_.ndim(); axis++) {
      const int64_t size = x_.dim(axis);
      if (axis < std::ssize(starts) && size > 0) {
        const auto place = [=](int64_t i) { return i < 0 ? size + (i + 1) : std::min(i, size); };
        const int64_t start = place(starts[axis]), end = place(ends[axis]);
        LZ_REQUIRE(start >= 0 && start <= end, "cannot slice axis ", axis, " of ", x_.shape(),
                   " from ", starts[axis], " to ", ends[axis]);
        shape_[axis] = end - start;
        if (end > start) origin_ += start * strides[axis];
      }
      walk_.add_axis(shape_[axis], {strides[axis]});
    }
  }

  Dims shape() const { return shape_; }

  // Calls copy(in_window, in_whole, bytes) for each contiguous piece, with offsets in bytes.
  template <class Copy>
  void for_each_piece(Copy copy) const {
    const int64_t bytes = x_.item_bytes(), step = walk_.step(0);
    call_.parallel_for(walk_.size(), kStreamGrain, [&](int64_t begin, int64_t end) {
      walk_.for_each_run(begin, end, [&](int64_t position, const auto& offsets, int64_t count) {
        const int64_t piece = step == 1 ? count : 1;
        for (int64_t i = 0; i < count; i += piece) {
          copy((position + i) * bytes, (origin_ + offsets[0] + i * step) * bytes, piece * bytes);
        }
      });
    });
  }

 private:
  Call call_;
  Tensor x_;
  Shape shape_;
  Walk<1> walk_;
  int64_t origin_ = 0;
};

void slice(Call call) {
  const Tensor x = call.input(0);
  const Window window(call, call.num_inputs() - 1);
  const Destination y(call, 0, x, window.shape());
  window.for_each_piece([&](int64_t in_window, int64_t in_whole, int64_t bytes) {
    copy_bytes(y.data() + in_window, x.raw() + in_whole, bytes);
  });
  y.finish();
}

void slice_gradient(Call call) {
  const Tensor x = call.input(0), dy = call.input(call.num_inputs() - 1);
  // Bounds that are inputs do not change the result's shape, but only they can check dy's.
  if (call.num_inputs() == 4 && !x.has_data()) call.output(0, x.dtype(), x.shape());
  const Window window(call, call.num_inputs() - 2);
  LZ_REQUIRE(dy.is_plain() && lz_same_dtype(dy.dtype(), x.dtype()) &&
                 same_dims(dy.shape(), window.shape()),
             "dy must be numbers of the dtype of x, with shape ", window.shape(), " (dy: ", dy,
             ", x: ", x, ")");
  const MutableTensor dx = call.output(0, x.dtype(), x.shape());
  std::memset(dx.raw(), 0, dx.bytes());
  window.for_each_piece([&](int64_t in_window, int64_t in_whole, int64_t bytes) {
    copy_bytes(dx.raw() + in_whole, dy.raw() + in_window, bytes);
  });
}

}  // namespace

LZ_ARRAY_OP(slice, "Slice(x, start_list?, end_list?; ints starts?, ints ends?) -> y",
            "Keeps [starts[i], ends[i]) of each leading axis i. A negative bound counts from past "
            "the end, so that -1 is the size of the axis. The bounds may be inputs instead.",
            LZ_FUNCTION(slice),
            .gradient = "SliceGradient(x, start_list, end_list, y.grad) -> x.grad");
LZ_ARRAY_OP(slice_gradient,
            "SliceGradient(x, start_list?, end_list?, dy; ints starts?, ints ends?) -> dx",
            "The gradient of Slice.", LZ_FUNCTION(slice_gradient));

}  // namespace lz
