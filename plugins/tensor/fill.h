// How every fill finds the shape of its output.
#pragma once

#include "tensor/movement.h"

#define LZ_FILL_ATTRIBUTES "ints shape?, ints extra_shape?, bool input_as_shape=false"
#define LZ_FILL_DOC                                                                 \
  " The result has the given shape, or that of like followed by extra_shape. With " \
  "input_as_shape, "                                                                \
  "like holds the sizes."

namespace lz {

class FillShape {
 public:
  explicit FillShape(Call call)
      : shape_(call.integers("shape")),
        extra_(call.integers("extra_shape")),
        input_is_shape_(call.flag("input_as_shape")) {
    if (call.num_inputs()) {
      LZ_REQUIRE(shape_.empty(), "give shape or an input, not both");
    } else {
      LZ_REQUIRE(extra_.empty() && !input_is_shape_,
                 "extra_shape and input_as_shape need an input");
    }
  }

  Shape operator()(Call call) const {
    Shape shape(shape_);
    if (call.num_inputs()) {
      const Tensor like = call.input(0);
      LZ_REQUIRE(!like.is_resource(), "like must be a tensor, got a resource");
      LZ_REQUIRE(!input_is_shape_ || like.ndim() == 1, "a shape must have one axis, got ", like);
      shape = input_is_shape_ ? integers(call, like, "a shape") : like.shape();
      for (int64_t dim : extra_) shape.push_back(dim);
    }
    for (int64_t dim : shape) LZ_REQUIRE(dim >= 0, "shape ", Dims(shape), " has a negative size");
    return shape;
  }

 private:
  Dims shape_, extra_;
  bool input_is_shape_;
};

}  // namespace lz
