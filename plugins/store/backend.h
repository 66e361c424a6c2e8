// Making a store: fills the C table from a class with set, find, contains and add.
#pragma once

#include <memory>

#include "store/store.h"

namespace lz {

template <class Backend>
class StoreOf : public LzStore {
 public:
  static void create(Call call) {
    LzStore* store = new StoreOf(call);
    call.give_output(0, call.own(call.host()->new_resource(call.get(), &kType, store)));
  }

 private:
  explicit StoreOf(Call call) : LzStore{}, backend_(call), location_(backend_.location()) {
    size = sizeof(LzStore);
    location = location_.c_str();
    timeout_ms = timeout_attribute(call);
    set = [](LzCall* call, LzStore* store, LzString key, LzString value) {
      return guarded(call, [&] { backend(store).set(Call(call), view(key), view(value)); });
    };
    find = [](LzCall* call, LzStore* store, LzString key, LzTensor** value) {
      return guarded(call, [&] { *value = backend(store).find(Call(call), view(key)).release(); });
    };
    contains = [](LzCall* call, LzStore* store, LzString key, int32_t* answer) {
      return guarded(call, [&] { *answer = backend(store).contains(Call(call), view(key)); });
    };
    add = [](LzCall* call, LzStore* store, LzString key, int64_t amount, int64_t* total) {
      return guarded(call, [&] { *total = backend(store).add(Call(call), view(key), amount); });
    };
  }

  static Backend& backend(LzStore* store) { return static_cast<StoreOf*>(store)->backend_; }
  static std::string_view view(LzString text) { return {text.data, text.size}; }
  static void destroy(void* store) { delete static_cast<StoreOf*>(static_cast<LzStore*>(store)); }

  static constexpr LzResourceType kType{sizeof(LzResourceType), LZ_STORE_TYPE, destroy, nullptr,
                                        nullptr};

  Backend backend_;
  std::string location_;
};

[[noreturn]] inline void refuse_to_add(std::string_view key) {
  LZ_FAIL("cannot add to ", quote_key(key), ": it is not a counter, or the total would overflow");
}

}  // namespace lz
