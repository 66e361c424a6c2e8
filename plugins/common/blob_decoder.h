// Reads blobs from BlobProto messages, which may be damaged in any way.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "common/blob_fields.h"
#include "common/wire.h"

namespace lz::blob {

// The outer fields of a BlobProto. They view the message.
struct Message {
  explicit Message(std::string_view bytes) {
    for (wire::Reader reader(bytes); !reader.at_end();) {
      const wire::Field field = reader.field();
      LZ_REQUIRE(field.number <= kLast, "it has the unknown field ", field.number);
      if (field.number == kType) type = field.bytes;
      if (field.number == kTensor) tensor = field.bytes;
      if (field.number == kContent) content = field.bytes;
      if (field.number == kContentChunks) content_chunks = field.value;
    }
    LZ_REQUIRE(!type.empty(), "it is not a blob");
  }

  std::string_view type;
  std::optional<std::string_view> tensor, content;
  uint64_t content_chunks = 1;
};

// The fields of a TensorProto, apart from the elements.
struct Layout {
  explicit Layout(std::string_view bytes) {
    uint64_t number = 1;
    for (wire::Reader reader(bytes); !reader.at_end();) {
      const wire::Field field = reader.field();
      if (field.number == kDataType) number = field.value;
      if (field.number == kDataFormat) format = field.value;
      if (field.number == kDims) {
        for (wire::Reader dims(field.bytes); !dims.at_end();) shape.push_back(dims.varint());
      }
      if (field.number == kSegment) {
        segment.emplace();
        for (wire::Reader ends(field.bytes); !ends.at_end();) {
          const wire::Field end = ends.field();
          (end.number == kBegin ? segment->first : segment->second) = end.value;
        }
      }
    }
    constexpr uint64_t kByte = 3;
    for (const DataType& type : kDataTypes) {
      if (static_cast<uint64_t>(type.number) == number) dtype = type.dtype;
    }
    if (number == kByte) dtype = LZ_UINT8;
    LZ_REQUIRE(dtype.lanes, "its data type ", number, " is not supported");
    LZ_REQUIRE(!format || (format == kBfloat16Format && lz_same_dtype(dtype, LZ_FLOAT32)),
               "its data format ", format, " is not supported");
  }

  Shape shape;
  LzDType dtype{};
  uint64_t format = 0;
  std::optional<std::pair<int64_t, int64_t>> segment;
};

// Puts a blob together from its chunks, in any order.
class Decoder {
 public:
  // No blob has more elements than its source has bytes, which bounds what a damaged one allocates.
  Decoder(Call call, uint64_t source_bytes) : call_(call), source_bytes_(source_bytes) {}

  void add(const Message& message) {
    const bool is_chunk = message.type == kTensorType;
    LZ_REQUIRE(!value_ || (is_chunk && !chunks_.empty()), "it is stored twice");
    if (is_chunk) {
      LZ_REQUIRE(message.tensor, "it has no tensor");
      return add_chunk(*message.tensor);
    }
    LZ_REQUIRE(message.content_chunks <= 1, "content in several chunks is not supported");
    OwnedTensor content = call_.new_bytes(message.content.value_or(""));
    if (message.type == kBytesType) {
      value_ = std::move(content);
      return;
    }
    if (message.tensor) add_chunk(*message.tensor);
    const OwnedTensor tensor = finish();
    const std::string type(message.type);
    const LzSavedResource saved{type.c_str(), message.content ? content.get() : nullptr,
                                tensor.get()};
    value_ = call_.own(call_.host()->load_resource(call_.get(), &saved));
  }

  OwnedTensor finish() {
    std::sort(chunks_.begin(), chunks_.end());
    int64_t covered = 0;
    for (const auto& [begin, end] : chunks_) {
      LZ_REQUIRE(begin >= covered, "its elements from ", begin, " on are stored twice");
      LZ_REQUIRE(begin == covered, "its elements from ", covered, " to ", begin, " are missing");
      covered = end;
    }
    LZ_REQUIRE(chunks_.empty() || covered == value_.size(), "only ", covered, " of its ",
               value_.size(), " elements are there");
    chunks_.clear();
    return std::move(value_);
  }

 private:
  void add_chunk(std::string_view bytes) {
    const Layout layout(bytes);
    if (!value_) {
      double elements = 1;
      for (int64_t dim : layout.shape) elements *= dim;
      LZ_REQUIRE(elements <= source_bytes_, "its shape ", layout.shape, " needs more than the ",
                 source_bytes_, " bytes that are there, so they may be cut off");
      value_ = call_.new_tensor(layout.dtype, layout.shape);
    }
    LZ_REQUIRE(
        lz_same_dtype(layout.dtype, value_.dtype()) && same_dims(layout.shape, value_.shape()),
        "its chunks differ in dtype or shape");
    const auto [begin, end] = layout.segment.value_or(std::pair(int64_t{0}, value_.size()));
    LZ_REQUIRE(0 <= begin && begin <= end && end <= value_.size(), "a chunk from ", begin, " to ",
               end, " lies outside its shape ", value_.shape());
    chunks_.emplace_back(begin, end);
    int64_t next = begin;
    for (wire::Reader reader(bytes); !reader.at_end();) {
      next = add_elements(reader.field(), layout, next, end);
    }
    LZ_REQUIRE(next == end, "a chunk has ", next - begin, " of its ", end - begin, " elements");
  }

  // Returns the position after the elements that the field holds, if any.
  int64_t add_elements(const wire::Field& field, const Layout& layout, int64_t next, int64_t end) {
    constexpr const char* kTooMany = "a chunk has more elements than its segment";
    const bool is_raw =
        value_.is_plain() && (field.number == kRawData || field.number == kByteData);
    if (!is_raw && field.number != data_field(value_.dtype())) return next;
    if (field.number == kStringData) {
      LZ_REQUIRE(next < end, kTooMany);
      call_.set_string(value_, next, field.bytes);
      return next + 1;
    }
    if (field.number == kInt32Data || field.number == kInt64Data) {
      dispatch_varint(value_.dtype(), [&]<class T>() {
        T* elements = reinterpret_cast<T*>(value_.raw());
        for (wire::Reader reader(field.bytes); !reader.at_end(); next++) {
          LZ_REQUIRE(next < end, kTooMany);
          elements[next] = static_cast<T>(reader.varint());
        }
      });
      return next;
    }
    const size_t item = value_.item_bytes(), stored = layout.format ? 2 : item;
    const int64_t count = field.bytes.size() / stored;
    LZ_REQUIRE(count <= end - next && field.bytes.size() % stored == 0, kTooMany);
    char* to = value_.raw() + next * item;
    if (stored == item) {
      std::memcpy(to, field.bytes.data(), field.bytes.size());
    } else {  // A bfloat16 is the upper half of a float.
      std::memset(to, 0, count * item);
      for (int64_t i = 0; i < count; i++) std::memcpy(to + 4 * i + 2, &field.bytes[2 * i], 2);
    }
    return next + count;
  }

  Call call_;
  uint64_t source_bytes_;
  OwnedTensor value_;
  std::vector<std::pair<int64_t, int64_t>> chunks_;
};

}  // namespace lz::blob
