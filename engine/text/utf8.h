// Checking, reading and writing UTF-8.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

struct Character {
  uint32_t code = 0;
  size_t bytes = 0;  ///< Zero if there is no valid character.
};

struct CodeRange {
  uint32_t first;
  uint32_t last;
};

/// `ranges` are sorted and apart.
inline bool is_in(std::span<const CodeRange> ranges, uint32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return range != ranges.end() && range->first <= code;
}

Character first_multibyte_character(std::string_view text);
void append_multibyte_character(std::string& text, uint32_t code);

/// The character that `text`, which is not empty, begins with.
inline Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  return lead < 0x80 ? Character{lead, 1} : first_multibyte_character(text);
}

inline void append_character(std::string& text, uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
  } else {
    append_multibyte_character(text, code);
  }
}

constexpr bool is_continuation_byte(char byte) {
  return (static_cast<uint8_t>(byte) & 0xC0U) == 0x80U;
}

/// Where the first sequence begins that is not a character: a stray byte, a character cut short,
/// an overlong form, a surrogate, or a number past U+10FFFF.
std::optional<int64_t> find_invalid_utf8(std::string_view text);

/// False for the thirteen bytes that no character has.
constexpr bool occurs_in_utf8(uint8_t byte) {
  return byte < 0xC0 || (byte >= 0xC2 && byte <= 0xF4);
}

}  // namespace lockstep
