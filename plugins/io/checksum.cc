#include "io/checksum.h"

#include <array>
#include <cstring>

namespace io {
namespace {

constexpr std::array<uint32_t, 256> kRemainders = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t remainder = byte;
    for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1 ? 0x82f63b78 : 0);
    table[byte] = remainder;
  }
  return table;
}();

#ifdef __x86_64__
// Consumes the whole words of `bytes`.
[[gnu::target("sse4.2")]] uint32_t add_words(uint64_t state, std::string_view& bytes) {
  const size_t whole = bytes.size() / 8 * 8;
  for (size_t i = 0; i < whole; i += 8) {
    uint64_t word;
    std::memcpy(&word, bytes.data() + i, sizeof word);
    state = __builtin_ia32_crc32di(state, word);
  }
  bytes.remove_prefix(whole);
  return state;
}
#endif

}  // namespace

uint32_t crc32c(uint32_t so_far, std::string_view bytes) {
  uint32_t state = ~so_far;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) state = add_words(state, bytes);
#endif
  for (const unsigned char byte : bytes) state = state >> 8 ^ kRemainders[(state ^ byte) & 0xff];
  return ~state;
}

}  // namespace io
