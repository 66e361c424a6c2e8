// How ranks find each other through a store.
#pragma once

#include "gloo/mesh.h"
#include "store/store.h"

namespace lz::collective {

std::string encode(const Card& card);
std::optional<Card> decode_card(std::string_view bytes);

// Returns the card of every rank. Whatever earlier worlds left in the store is ignored.
std::vector<Card> meet(Call call, const Store& store, std::string_view name, const Mesh& mesh);

}  // namespace lz::collective
