#include "core/utf8.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>

namespace lockstep {
namespace {

// Of the character that opens `text`; 0 if it is malformed.
size_t character_bytes(std::string_view text) {
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return 1;
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return 0;
  uint32_t code = lead & (0x7fU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = (code << 6) | (next & 0x3fU);
  }
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < kSmallest.at(bytes) || code > 0x10ffff || surrogate ? 0 : bytes;
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t bytes = character_bytes(text);
    valid += bytes > 0 ? std::string(text.substr(0, bytes))
                       : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return valid;
}

}  // namespace lockstep
