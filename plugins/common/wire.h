// Protobuf's wire format, as far as blobs need it. libprotobuf would cost more to load than all the
// plugins together, and would copy each tensor once more.
#pragma once

#include "common/error.h"

namespace lz::wire {

enum Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

inline void put_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

inline void put_number(std::string& out, int field, uint64_t value) {
  put_varint(out, field << 3 | kVarint);
  put_varint(out, value);
}

// Announces bytes that the caller adds.
inline void put_length(std::string& out, int field, uint64_t size) {
  put_varint(out, field << 3 | kBytes);
  put_varint(out, size);
}

inline void put_bytes(std::string& out, int field, std::string_view bytes) {
  put_length(out, field, bytes.size());
  out += bytes;
}

struct Field {
  uint64_t number;
  int type;
  uint64_t value;          // Of a varint.
  std::string_view bytes;  // The payload as it is stored, so one item reads as a packed list does.
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }

  uint64_t varint() {
    uint64_t value = 0;
    for (size_t i = 0; i < rest_.size() && i < 10; i++) {
      value |= static_cast<uint64_t>(rest_[i] & 0x7f) << (7 * i);
      if (!(rest_[i] & 0x80)) return rest_.remove_prefix(i + 1), value;
    }
    LZ_FAIL("a number is malformed");
  }

  Field field() {
    const uint64_t tag = varint();
    Field field{tag >> 3, static_cast<int>(tag & 7), 0, rest_};
    LZ_REQUIRE(field.number, "a field has no number");
    switch (field.type) {
      case kVarint:
        field.value = varint();
        field.bytes.remove_suffix(rest_.size());
        break;
      case kBytes: field.bytes = take(varint()); break;
      case kFixed32: field.bytes = take(4); break;
      case kFixed64: field.bytes = take(8); break;
      default: LZ_FAIL("a field has the unknown wire type ", field.type);
    }
    return field;
  }

 private:
  std::string_view take(uint64_t size) {
    LZ_REQUIRE(size <= rest_.size(), "a field is longer than its message");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace lz::wire
