#pragma once

#include <cstdint>
#include <string_view>

namespace io {

// Continues the CRC-32C (Castagnoli) of earlier bytes. That of no bytes is 0.
uint32_t crc32c(uint32_t so_far, std::string_view bytes);

}  // namespace io
