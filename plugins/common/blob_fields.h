// The field numbers of BlobProto and TensorProto, and which field holds each dtype.
#pragma once

#include "common/data_type.h"

namespace lz::blob {

static_assert(std::endian::native == std::endian::little, "floats are stored as they lie");

enum BlobField { kName = 1, kType = 2, kTensor = 3, kContent = 4, kContentChunks = 6, kLast = 7 };

enum TensorField {
  kDims = 1,
  kDataType = 2,
  kFloatData = 3,
  kInt32Data = 4,
  kByteData = 5,
  kStringData = 6,
  kDeviceDetail = 8,
  kDoubleData = 9,
  kInt64Data = 10,
  kSegment = 11,
  kRawData = 13,
  kDataFormat = 15,
};

enum SegmentField { kBegin = 1, kEnd = 2 };

constexpr std::string_view kTensorType = "Tensor", kBytesType = "std::string";
constexpr int kBfloat16Format = 1;

inline TensorField data_field(LzDType dtype) {
  if (dtype.code == LZ_CODE_STRING) return kStringData;
  if (dtype.code == LZ_CODE_FLOAT && dtype.bits > 16) {
    return dtype.bits == 32 ? kFloatData : kDoubleData;
  }
  return dtype.bits == 64 ? kInt64Data : kInt32Data;
}

// Runs body<T>() with the integer type that a dtype's varints hold. Float16 goes as its bits.
template <class Body>
void dispatch_varint(LzDType dtype, Body&& body) {
  if (dtype.code != LZ_CODE_INT) dtype.code = LZ_CODE_UINT;
  dispatch<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t>(dtype, "a blob", body);
}

}  // namespace lz::blob
