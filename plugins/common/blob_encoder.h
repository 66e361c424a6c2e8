// Writes blobs as BlobProto messages.
#pragma once

#include "common/blob_fields.h"
#include "common/wire.h"

namespace lz::blob {

// One message: `head`, then `body()`. The elements come last, so that floats need not be copied.
struct Encoded {
  std::string_view body() const { return borrowed.empty() ? converted : borrowed; }
  size_t size() const { return head.size() + body().size(); }

  std::string head;
  std::string converted;
  std::string_view borrowed;
};

inline const DataType& data_type_of(Tensor tensor) {
  for (const DataType& type : kDataTypes) {
    if (lz_same_dtype(type.dtype, tensor.dtype())) return type;
  }
  LZ_FAIL("the format has no place for dtype ", tensor.dtype(), ": cast it first");
}

inline uint16_t to_bfloat16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline void encode_elements(Encoded& out, Tensor tensor, int64_t begin, int64_t end, int field) {
  if (field == kStringData) {
    for (int64_t i = begin; i < end; i++) wire::put_bytes(out.converted, field, tensor.string(i));
  } else if (field == kRawData) {
    for (int64_t i = begin; i < end; i++) {
      const uint16_t rounded = to_bfloat16(reinterpret_cast<const float*>(tensor.raw())[i]);
      out.converted.append(reinterpret_cast<const char*>(&rounded), sizeof rounded);
    }
  } else if (field == kFloatData || field == kDoubleData) {
    const size_t item = tensor.item_bytes();
    out.borrowed = {tensor.raw() + begin * item, (end - begin) * item};
  } else {
    dispatch_varint(tensor.dtype(), [&]<class T>() {
      const T* elements = reinterpret_cast<const T*>(tensor.raw());
      for (int64_t i = begin; i < end; i++) wire::put_varint(out.converted, elements[i]);
    });
  }
}

// Adds the tensor field, with the elements from `begin` up to `end`.
inline void encode_tensor(Encoded& out, Tensor tensor, int64_t begin, int64_t end, bool has_segment,
                          bool as_bfloat16) {
  std::string fields;
  for (int64_t dim : tensor.shape()) wire::put_number(fields, kDims, dim);
  wire::put_number(fields, kDataType, data_type_of(tensor).number);
  if (has_segment) {
    std::string segment;
    wire::put_number(segment, kBegin, begin);
    wire::put_number(segment, kEnd, end);
    wire::put_bytes(fields, kSegment, segment);
    wire::put_bytes(fields, kDeviceDetail, {"\x08\0", 2});  // The CPU.
  }
  const int field = as_bfloat16 && tensor.is<float>() ? kRawData : data_field(tensor.dtype());
  if (field == kRawData) wire::put_number(fields, kDataFormat, kBfloat16Format);
  encode_elements(out, tensor, begin, end, field);
  if (field != kStringData) wire::put_length(fields, field, out.body().size());
  wire::put_length(out.head, kTensor, fields.size() + out.body().size());
  out.head += fields;
}

inline bool is_tensor(Tensor value) {
  return !value.is_resource() && value.dtype().code != LZ_CODE_BYTES;
}

// `begin` and `end` choose a tensor's elements. Other blobs are always whole.
inline Encoded encode(Call call, Tensor value, std::string_view name, int64_t begin, int64_t end,
                      bool as_bfloat16 = false) {
  Encoded out;
  wire::put_bytes(out.head, kName, name);
  if (is_tensor(value)) {
    wire::put_bytes(out.head, kType, kTensorType);
    encode_tensor(out, value, begin, end, true, as_bfloat16);
  } else if (!value.is_resource()) {
    wire::put_bytes(out.head, kType, kBytesType);
    out.borrowed = value.string(0);
    wire::put_length(out.head, kContent, out.borrowed.size());
  } else {
    LzSavedResource saved;
    check(call.host()->save_resource(call.get(), value.get(), &saved));
    const OwnedTensor content(call.host(), saved.content), tensor(call.host(), saved.tensor);
    wire::put_bytes(out.head, kType, saved.type);
    if (content) wire::put_bytes(out.head, kContent, content.string(0));
    if (tensor) encode_tensor(out, tensor, 0, tensor.size(), false, false);
    out.converted += std::exchange(out.borrowed, {});  // The tensor ends here.
  }
  return out;
}

}  // namespace lz::blob
