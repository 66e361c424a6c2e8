#pragma once

#include <mutex>

#include "common/resource.h"

namespace lz {

// Other plugins may take the object for a plain std::mutex.
struct Mutex {
  static constexpr const char* kTypeName = "std::unique_ptr<std::mutex>";

  Saved save(Call call) { return {.content = call.new_bytes(""), .tensor = {}}; }
  static std::unique_ptr<Mutex> restore(Call, const LzSavedResource&) {
    return std::make_unique<Mutex>();
  }

  std::mutex mutex;
};

static_assert(sizeof(Mutex) == sizeof(std::mutex));

// Caffe2's atomic operators take a mutex first. Here LZ_ATOMIC does their locking, which has to
// cover the host's own handling of the blobs too.
inline void expect_mutex(Call call) { resource<Mutex>(call, call.input(0)); }

}  // namespace lz
