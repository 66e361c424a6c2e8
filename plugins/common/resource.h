// C++ objects in blobs. A resource class has `static constexpr const char* kTypeName`, and, if
// checkpoints hold it, `lz::Saved save(lz::Call)` and
// `static std::unique_ptr<T> restore(lz::Call, const LzSavedResource&)`.
#pragma once

#include <memory>

#include "common/operator.h"

namespace lz {

// Either may stay empty.
struct Saved {
  OwnedTensor content;
  OwnedTensor tensor;
};

template <class T>
constexpr LzResourceType describe_resource() {
  LzResourceType type{sizeof(LzResourceType), T::kTypeName, destroy<T>, nullptr, nullptr};
  if constexpr (requires { &T::restore; }) {
    type.save = [](LzCall* call, void* object, LzSavedResource* saved) {
      return guarded(call, [&] {
        Saved parts = static_cast<T*>(object)->save(Call(call));
        saved->content = parts.content.release();
        saved->tensor = parts.tensor.release();
      });
    };
    type.restore = [](LzCall* call, const LzSavedResource* saved, void** object) {
      return guarded(call, [&] { *object = T::restore(Call(call), *saved).release(); });
    };
  }
  return type;
}

template <class T>
inline constexpr LzResourceType kResourceType = describe_resource<T>();

template <class T>
T& resource(Call call, Tensor tensor) {
  return *static_cast<T*>(
      check(call.host()->resource(call.get(), tensor.get(), &kResourceType<T>)));
}

template <class T>
void output_resource(Call call, int index, std::unique_ptr<T> object) {
  call.give_output(
      index, call.own(call.host()->new_resource(call.get(), &kResourceType<T>, object.release())));
}

}  // namespace lz
