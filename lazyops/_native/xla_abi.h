// The layouts in XLA's FFI that the handler touches, so that building needs no jaxlib. XLA's
// structs grow at their ends, and only their beginnings are declared here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace engine::xla {

// The latest version that these were compared with.
constexpr int kMajorVersion = 0, kMinorVersion = 3;
constexpr int kMetadataExtension = 1, kScalarAttribute = 3, kInvalidArgument = 3;

enum DataType : int {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kComplex64 = 15,
  kBfloat16,
  kComplex128 = 18,
};

struct Extension {
  size_t size;
  int type;
  Extension* next;
};

struct Header {
  size_t size;
  Extension* extension;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension : Extension {
  Metadata* metadata;
};

struct Error;

struct NewError {
  Header header;
  const char* message;
  int code;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*new_error)(NewError*);
};

struct Buffer {
  Header header;
  DataType dtype;
  void* data;
  int64_t rank;
  int64_t* dims;
};

struct Buffers {
  Header header;
  int64_t count;
  int* kinds;
  Buffer** items;
};

struct Scalar {
  DataType dtype;
  void* value;
};

struct Attributes {
  Header header;
  int64_t count;
  int* kinds;
  void** names;
  void** items;
};

struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;
};

}  // namespace engine::xla
