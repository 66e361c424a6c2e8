// The operators that work on any store.
#include <vector>

#include "common/blob_proto.h"
#include "common/shape_rules.h"
#include "store/store.h"

namespace {

lz::Deadline deadline_for(lz::Call call, const lz::Store& store) {
  return {call, lz::timeout_attribute(call, store.timeout_ms())};
}

void pause_for(std::string_view key, const lz::Store& store, lz::Deadline& deadline) {
  if (deadline.pause()) return;
  lz::raise(LZ_TIMED_OUT, {"the key ", lz::quote_key(key), " did not appear in ", store.location(),
                           " within ", deadline.seconds(), " s"});
}

void set(lz::Call call) {
  const lz::Store store(call, call.input(0));
  const std::string_view key = call.has("blob_name") ? call.text("blob_name") : call.input_name(1);
  // A key may be any bytes, but the name inside a blob must be text.
  store.set(key, lz::serialize_blob(call, call.input(1), call.input_name(1)));
}

void get(lz::Call call) {
  const lz::Store store(call, call.input(0));
  const std::string_view key = call.has("blob_name") ? call.text("blob_name") : call.output_name(0);
  lz::Deadline deadline = deadline_for(call, store);
  lz::OwnedTensor stored;
  while (!(stored = store.find(key))) pause_for(key, store, deadline);
  if (const std::optional<int64_t> count = lz::parse_counter(stored.string(0))) {
    *call.output<int64_t>(0, lz::Shape{1}) = *count;
  } else {
    call.give_output(0, lz::parse_blob(call, stored.string(0)));
  }
}

void add(lz::Call call) {
  const lz::Store store(call, call.input(0));
  int64_t* total = call.output<int64_t>(0, lz::Shape{1});
  *total = store.add(call.text("blob_name"), call.integer("add_value"));
}

void wait_for_keys(lz::Call call) {
  const lz::Store store(call, call.input(0));
  std::vector<std::string_view> keys;
  for (const LzString& key : call.texts("blob_names")) keys.emplace_back(key.data, key.size);
  if (call.num_inputs() > 1) {
    const lz::Tensor names = call.input(1);
    LZ_REQUIRE(names.holds_strings(), "names must be strings, got ", names);
    for (int64_t i = 0; i < names.size(); i++) keys.push_back(names.string(i));
  }
  lz::Deadline deadline = deadline_for(call, store);
  for (const std::string_view key : keys) {
    while (!store.contains(key)) pause_for(key, store, deadline);
  }
}

}  // namespace

LZ_OPERATOR(store_set, "StoreSet(store, value; string blob_name?)",
            "Stores a value under the key blob_name, or else under the name of its blob.",
            LZ_FUNCTION(set), .flags = LZ_MAY_BLOCK);
LZ_OPERATOR(store_get, "StoreGet(store; string blob_name?, int timeout_ms?) -> value",
            "Waits for the key blob_name, or else the name of the output, and returns its value.",
            LZ_FUNCTION(get), .flags = LZ_MAY_BLOCK);
LZ_OPERATOR(store_add, "StoreAdd(store; string blob_name, int add_value=1) -> total",
            "Atomically adds to a counter that starts at 0, and returns the total.",
            LZ_FUNCTION(add), .flags = LZ_MAY_BLOCK, .infer = lz::always<int64_t, 1>);
LZ_OPERATOR(store_wait, "StoreWait(store, names?; strings blob_names?, int timeout_ms?)",
            "Waits until every key in names and blob_names has a value.",
            LZ_FUNCTION(wait_for_keys), .flags = LZ_MAY_BLOCK);
