// A whole blob as one BlobProto message, and back.
#pragma once

#include "common/blob_decoder.h"
#include "common/blob_encoder.h"

namespace lz {

inline std::string serialize_blob(Call call, Tensor value, std::string_view name) {
  blob::Encoded encoded = blob::encode(call, value, name, 0, value.size());
  return std::move(encoded.head.append(encoded.body()));
}

inline OwnedTensor parse_blob(Call call, std::string_view bytes) {
  return explaining({"the bytes are not a whole serialized blob: "}, [&] {
    blob::Decoder decoder(call, bytes.size());
    decoder.add(blob::Message(bytes));
    return decoder.finish();
  });
}

}  // namespace lz
