// Using a store, whichever library made it.
#pragma once

#include <charconv>
#include <optional>

#include "store/store_table.h"
#include "store/waiting.h"

namespace lz {

class Store {
 public:
  Store(Call call, Tensor tensor)
      : call_(call),
        table_(static_cast<LzStore*>(
            check(call.host()->resource(call.get(), tensor.get(), &kTypeToAskFor)))) {}

  const char* location() const { return table_->location; }
  int64_t timeout_ms() const { return table_->timeout_ms; }

  void set(std::string_view key, std::string_view value) const {
    check(table_->set(call_.get(), table_, raw(key), raw(value)));
  }

  // Bytes, or no tensor if the key has no value yet.
  OwnedTensor find(std::string_view key) const {
    LzTensor* value = nullptr;
    check(table_->find(call_.get(), table_, raw(key), &value));
    return {call_.host(), value};
  }

  bool contains(std::string_view key) const {
    int32_t answer = 0;
    check(table_->contains(call_.get(), table_, raw(key), &answer));
    return answer;
  }

  int64_t add(std::string_view key, int64_t amount) const {
    int64_t total = 0;
    check(table_->add(call_.get(), table_, raw(key), amount, &total));
    return total;
  }

 private:
  static constexpr LzResourceType kTypeToAskFor{sizeof(LzResourceType), LZ_STORE_TYPE, nullptr,
                                                nullptr, nullptr};

  static LzString raw(std::string_view text) { return {text.data(), text.size()}; }

  Call call_;
  LzStore* table_;
};

// The number in a value that `add` wrote. A serialized blob never looks like one.
inline std::optional<int64_t> parse_counter(std::string_view value) {
  int64_t count;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
  if (error != std::errc() || end != value.data() + value.size()) return std::nullopt;
  return count;
}

// Any bytes as text that is safe in a file name or a message. No two keys give the same.
inline std::string escape_key(std::string_view key) {
  std::string escaped;
  for (const unsigned char c : key) {
    const bool letter = (c | 32) >= 'a' && (c | 32) <= 'z';
    if (letter || (c >= '0' && c <= '9') || c == '_' || c == '-' || (c == '.' && escaped.size())) {
      escaped += static_cast<char>(c);
    } else {
      escaped += {'%', "0123456789ABCDEF"[c >> 4], "0123456789ABCDEF"[c & 15]};
    }
  }
  return escaped;
}

// A key as a message shows it.
inline std::string quote_key(std::string_view key) {
  const bool printable =
      std::all_of(key.begin(), key.end(), [](char c) { return c >= ' ' && c <= '~'; });
  return join({"'", printable ? std::string(key) : escape_key(key), "'"});
}

}  // namespace lz
