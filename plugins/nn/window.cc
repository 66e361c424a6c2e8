#include "nn/window.h"

namespace lz::nn {
namespace {

// Within these, no arithmetic on an Axis overflows.
constexpr int64_t kMaxSetting = INT32_MAX;
constexpr int64_t kMaxInput = int64_t{1} << 60;

}  // namespace

Shape Geometry::along_axes(int64_t Axis::* member) const {
  Shape values;
  for (int axis = kMaxAxes - num_axes; axis < kMaxAxes; axis++)
    values.push_back(axes[axis].*member);
  return values;
}

Window::Setting::Setting(Call call, const char* single, const char* list,
                         std::initializer_list<const char*> separate, int64_t fallback)
    : name_(single), fallback_(fallback) {
  if (const Dims values = call.integers(list); !values.empty()) {
    LZ_REQUIRE(values.size() <= 2 * Geometry::kMaxAxes, list, " has too many values: ", values);
    values_ = values;
  } else if (call.has(single)) {
    values_ = {call.integer(single)};
    same_for_all_ = true;
  } else {
    const char* missing = nullptr;
    for (const char* name : separate) {
      if (!call.has(name)) missing = name;
      values_.push_back(call.has(name) ? call.integer(name) : fallback);
    }
    // Caffe2 ignores an incomplete set, so a net that has one may mean either.
    LZ_REQUIRE(!missing || is_default(), "to set ", single, " by axis, give ", missing, " too");
    if (missing) values_ = {};
  }
  for (int64_t value : values_) {
    LZ_REQUIRE(value >= fallback && value <= kMaxSetting, single, " must be from ", fallback,
               " to ", kMaxSetting, ", got ", value);
  }
}

bool Window::Setting::is_default() const {
  return std::all_of(values_.begin(), values_.end(), [&](int64_t v) { return v == fallback_; });
}

int64_t Window::Setting::get(int index, int count) const {
  if (!is_given()) return fallback_;
  if (same_for_all_) return values_[0];
  LZ_REQUIRE(values_.size() == count, "the spatial axes of x need ", count, " values of ", name_,
             ", got ", Dims(values_));
  return values_[index];
}

Window::Window(Call call)
    : layout_(call),
      kernel_(call, "kernel", "kernels", {"kernel_h", "kernel_w"}, 0),
      stride_(call, "stride", "strides", {"stride_h", "stride_w"}, 1),
      dilation_(call, "dilation", "dilations", {"dilation_h", "dilation_w"}, 1),
      pad_(call, "pad", "pads", {"pad_t", "pad_l", "pad_b", "pad_r"}, 0) {
  const int64_t padding = call.integer("legacy_pad");
  LZ_REQUIRE(padding >= 0 && padding <= 3,
             "legacy_pad must be 0 (none), 1 (valid), 2 (same) or 3 (Caffe's pooling), got ",
             padding);
  padding_ = static_cast<Padding>(padding);
  LZ_REQUIRE(pad_.is_default() || (padding_ != Padding::kValid && padding_ != Padding::kSame),
             "legacy_pad=", padding, " chooses the padding, so pad cannot be given");
  LZ_REQUIRE(dilation_.is_default() || padding_ != Padding::kCaffePooling,
             "legacy_pad=3 does not support dilation");
}

Geometry Window::measure(Tensor x) const {
  LZ_REQUIRE(x.ndim() >= 3 && x.ndim() <= 2 + Geometry::kMaxAxes,
             "x must have a batch axis, a channel axis and 1 to 3 spatial axes, got shape ",
             x.shape());
  Geometry geometry{x.dim(0), layout_.channels(x.shape()),   x.ndim() - 2,
                    {},       layout_.plane_size(x.shape()), 1};
  Axis* axis = geometry.axes + Geometry::kMaxAxes - geometry.num_axes;
  for (int64_t dim : layout_.spatial(x.shape())) {
    LZ_REQUIRE(dim <= kMaxInput, "x is too large: ", x.shape());
    axis++->input = dim;
  }
  return geometry;
}

// Sets the output size, which is less than 1 if the window does not fit, and perhaps the padding.
void Window::place(Axis& axis, int64_t pad_after) const {
  const int64_t extent = axis.dilation * (axis.kernel - 1) + 1;
  if (padding_ == Padding::kSame) {
    axis.output = divide_up(axis.input, axis.stride);
    // Negative where the stride leaves inputs over: the windows are centred either way.
    axis.pad = ((axis.output - 1) * axis.stride + extent - axis.input) / 2;
  } else if (padding_ == Padding::kCaffePooling) {
    axis.output = divide_up(axis.input + 2 * axis.pad - extent, axis.stride) + 1;
    if (axis.pad > 0 && axis.source(axis.output - 1, 0) >= axis.input) axis.output--;
  } else {
    const int64_t room = axis.input + axis.pad + pad_after - extent;
    axis.output = room < 0 ? 0 : room / axis.stride + 1;
  }
}

Geometry Window::fit(Tensor x, Dims kernel) const {
  Geometry geometry = measure(x);
  const int count = geometry.num_axes;
  for (int index = 0; index < count; index++) {
    Axis& axis = geometry.axes[Geometry::kMaxAxes - count + index];
    axis.kernel = has_kernel() ? kernel_.get(index, count) : kernel[index];
    LZ_REQUIRE(axis.kernel >= 1 && axis.kernel <= kMaxSetting, "kernel must be from 1 to ",
               kMaxSetting, ", got ", axis.kernel);
    axis.stride = stride_.get(index, count);
    axis.dilation = dilation_.get(index, count);
    axis.pad = pad_.get(index, 2 * count);
    const int64_t pad_after = pad_.get(count + index, 2 * count);
    place(axis, pad_after);
    LZ_REQUIRE(axis.output >= 1, "a kernel of ", axis.kernel, " with dilation ", axis.dilation,
               " does not fit spatial axis ", index, " of x ", x.shape(), ", padded by ", axis.pad,
               " and ", pad_after);
    LZ_REQUIRE(!__builtin_mul_overflow(geometry.output_plane, axis.output, &geometry.output_plane),
               "the padding makes the output too large");
  }
  return geometry;
}

Geometry Window::cover(Tensor x) const {
  LZ_REQUIRE(stride_.is_default() && dilation_.is_default() && pad_.is_default(),
             "global_pooling takes no stride, dilation or pad");
  Geometry geometry = measure(x);
  for (Axis& axis : geometry.axes) axis.kernel = axis.input;
  return geometry;
}

}  // namespace lz::nn
