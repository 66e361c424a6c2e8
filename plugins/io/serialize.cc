#include "common/blob_proto.h"

namespace io {
namespace {

void serialize(lz::Call call) {
  call.give_output(0, call.new_bytes(lz::serialize_blob(call, call.input(0), call.input_name(0))));
}

void deserialize(lz::Call call) {
  const lz::Tensor message = call.input(0);
  LZ_REQUIRE(message.dtype().code == LZ_CODE_BYTES, "message must be bytes, got ", message);
  call.give_output(0, lz::parse_blob(call, message.string(0)));
}

}  // namespace
}  // namespace io

LZ_OPERATOR(
    serialize, "SerializeBlob(blob) -> message", "A blob as the bytes of a BlobProto.",
    LZ_FUNCTION(io::serialize), .infer = [](LzCall* call) -> LzStatus {
      return call->host->output(call, 0, LZ_BYTES, 0, nullptr) ? LZ_OK : LZ_FAILED;
    });
LZ_OPERATOR(deserialize, "DeserializeBlob(message) -> blob",
            "The blob in the bytes of a BlobProto.", LZ_FUNCTION(io::deserialize));
