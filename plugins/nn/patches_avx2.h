// Packs the patches of images for avx2::multiply, so that their matrix is never stored whole.
#pragma once

#ifdef __x86_64__

#include "nn/product_avx2.h"
#include "nn/window.h"

namespace lz::nn::avx2 {

// A matrix for each image, with a row for each channel and tap and a column for each output.
struct Patches {
  const Geometry& geometry;
  const float* images;
};

// Whether positions fit in the 32-bit lanes that pack_patches computes with.
bool can_pack_patches(const Geometry& geometry);

void pack_patches(const void* patches, const Block& block, float* panels);

}  // namespace lz::nn::avx2

#endif
