// Each rank keeps one notice in the store: its card, a random token, and the latest token that it
// has seen of every other rank. A notice that repeats this rank's token was written after this
// call began, and so is not left over from an earlier run. No clock and no clean-up is needed.
//
// Cards and notices are runs of fields, each written as "<length>:<bytes>".
#include "gloo/rendezvous.h"

#include <unistd.h>

namespace lz::collective {
namespace {

constexpr std::string_view kNoticeFormat = "lazyops world 1";

void add_field(std::string& to, std::string_view field) { to += join({field.size(), ":", field}); }

// Empty if the bytes are anything else.
std::vector<std::string_view> split_fields(std::string_view bytes) {
  std::vector<std::string_view> fields;
  while (!bytes.empty()) {
    const size_t colon = bytes.find(':');
    if (colon == bytes.npos) return {};
    const std::optional<int64_t> size = parse_counter(bytes.substr(0, colon));
    bytes.remove_prefix(colon + 1);
    if (!size || static_cast<size_t>(*size) > bytes.size()) return {};
    fields.push_back(bytes.substr(0, *size));
    bytes.remove_prefix(*size);
  }
  return fields;
}

struct Notice {
  Card card;
  std::vector<std::string> tokens;  // By rank, its own included.
};

std::string encode(const Notice& notice) {
  std::string bytes;
  add_field(bytes, kNoticeFormat);
  add_field(bytes, encode(notice.card));
  for (const std::string& token : notice.tokens) add_field(bytes, token);
  return bytes;
}

std::optional<Notice> read_notice(const Store& store, std::string_view key, int rank) {
  const OwnedTensor stored = store.find(key);
  if (!stored) return std::nullopt;
  const std::vector<std::string_view> fields = split_fields(stored.string(0));
  if (std::ssize(fields) <= 2 + rank || fields[0] != kNoticeFormat) return std::nullopt;
  std::optional<Card> card = decode_card(fields[1]);
  if (!card || card->endpoints.size() != fields.size() - 2) return std::nullopt;
  return Notice{std::move(*card), {fields.begin() + 2, fields.end()}};
}

std::string random_token() {
  std::string token(16, '\0');
  LZ_REQUIRE(getentropy(token.data(), token.size()) == 0, "no random bytes: ", strerror(errno));
  return token;
}

std::string list_ranks(const std::vector<int>& ranks) {
  constexpr size_t kMostListed = 16;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < std::min(ranks.size(), kMostListed); i++) {
    text += join({i ? ", " : "", ranks[i]});
  }
  return ranks.size() > kMostListed ? text + " and more" : text;
}

}  // namespace

std::string encode(const Card& card) {
  std::string bytes;
  add_field(bytes, card.host);
  add_field(bytes, card.network);
  add_field(bytes, join({card.window}));
  for (const Endpoint& endpoint : card.endpoints)
    add_field(bytes, {endpoint.data(), endpoint.size()});
  return bytes;
}

std::optional<Card> decode_card(std::string_view bytes) {
  const std::vector<std::string_view> fields = split_fields(bytes);
  const int64_t window = fields.size() > 3 ? parse_counter(fields[2]).value_or(0) : 0;
  if (window < 1024) return std::nullopt;
  Card card{std::string(fields[0]), std::string(fields[1]), window, {}};
  for (const std::string_view field : std::span(fields).subspan(3)) {
    card.endpoints.emplace_back(field.begin(), field.end());
  }
  return card;
}

std::vector<Card> meet(Call call, const Store& store, std::string_view name, const Mesh& mesh) {
  const int rank = mesh.rank, size = mesh.size;
  std::vector<Card> cards(size);
  cards[rank] = mesh.card();
  if (size == 1) return cards;

  const auto key_of = [&](int owner) { return join({"lazyops.world.", name, ".", owner}); };
  Notice own{cards[rank], std::vector<std::string>(size)};
  const std::string token = own.tokens[rank] = random_token();
  store.set(key_of(rank), encode(own));

  Deadline deadline(call, mesh.timeout_ms());
  while (true) {
    std::vector<int> missing;
    std::string disagreement;
    bool has_news = false;
    for (int peer = 0; peer < size; peer++) {
      std::optional<Notice> notice = read_notice(store, key_of(peer), peer);
      if (peer == rank) {
        LZ_REQUIRE(!notice || notice->tokens[rank] == token, "another process has joined as rank ",
                   rank, " through ", store.location(),
                   ": give each rank one process, and each world that meets at the same time its "
                   "own name");
        has_news |= !notice;
        continue;
      }
      if (notice && notice->tokens[peer] != own.tokens[peer]) {
        own.tokens[peer] = notice->tokens[peer];
        has_news = true;
      }
      if (!notice || std::ssize(notice->tokens) <= rank || notice->tokens[rank] != token) {
        missing.push_back(peer);
      } else if (std::ssize(notice->tokens) != size) {
        disagreement = join({"rank ", peer, " expects a world of ", notice->tokens.size(),
                             " ranks, but rank ", rank, " one of ", size});
      } else {
        cards[peer] = std::move(notice->card);
      }
    }
    // Before any error, so that the other side finds the disagreement too.
    if (has_news) store.set(key_of(rank), encode(own));
    LZ_REQUIRE(disagreement.empty(), disagreement);
    if (missing.empty()) return cards;
    if (!deadline.pause()) {
      raise(LZ_TIMED_OUT,
            {list_ranks(missing), " of ", size, " did not join within ", deadline.seconds(),
             " s; all must use ", store.location(), ", with the same prefix and name"});
    }
  }
}

}  // namespace lz::collective
