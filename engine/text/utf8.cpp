#include "engine/text/utf8.h"

#include <array>
#include <bit>

namespace lockstep {
namespace {

/// The smallest code point that needs this many bytes.
constexpr std::array<uint32_t, 5> kSmallestOfLength = {0, 0, 0x80, 0x800, 0x10000};

/// The bytes of the character that `text` begins with, or 0 if it begins with none.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) {
    return 1;
  }
  if (length == 1 || length > 4 || length > text.size()) {
    return 0;
  }
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((byte & 0xC0U) != 0x80U) {
      return 0;
    }
    code = (code << 6U) | (byte & 0x3FU);
  }
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kSmallestOfLength[length] || code > 0x10FFFF || is_surrogate ? 0 : length;
}

}  // namespace

std::optional<int64_t> find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t length = character_length(text.substr(at));
    if (length == 0) {
      return static_cast<int64_t>(at);
    }
    at += length;
  }
  return std::nullopt;
}

}  // namespace lockstep
