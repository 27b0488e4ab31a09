#include "engine/text/utf8.h"

#include <array>
#include <bit>

namespace lockstep {
namespace {

/// The smallest code point that needs this many bytes.
constexpr std::array<uint32_t, 5> kSmallestOfLength = {0, 0, 0x80, 0x800, 0x10000};

}  // namespace

Character first_multibyte_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) {
    return {};
  }
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (!is_continuation_byte(text[i])) {
      return {};
    }
    code = (code << 6U) | (static_cast<uint8_t>(text[i]) & 0x3FU);
  }
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  const bool is_valid = code >= kSmallestOfLength[length] && code <= 0x10FFFF && !is_surrogate;
  return is_valid ? Character{code, length} : Character{};
}

void append_multibyte_character(std::string& text, uint32_t code) {
  const uint32_t length = code < kSmallestOfLength[3] ? 2 : code < kSmallestOfLength[4] ? 3 : 4;
  text += static_cast<char>((0xFF00U >> length) | (code >> (6 * (length - 1))));
  for (uint32_t left = length - 1; left > 0; --left) {
    text += static_cast<char>(0x80U | ((code >> (6 * (left - 1))) & 0x3FU));
  }
}

std::optional<int64_t> find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t length = first_character(text.substr(at)).bytes;
    if (length == 0) {
      return static_cast<int64_t>(at);
    }
    at += length;
  }
  return std::nullopt;
}

}  // namespace lockstep
