// Checking, reading and writing UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

struct Character {
  uint32_t code = 0;
  size_t bytes = 0;  ///< Zero if there is no valid character.
};

/// The character that `text`, which is not empty, begins with.
Character first_character(std::string_view text);

void append_character(std::string& text, uint32_t code);

/// Where the first sequence begins that is not a character: a stray byte, a character cut short,
/// an overlong form, a surrogate, or a number past U+10FFFF.
std::optional<int64_t> find_invalid_utf8(std::string_view text);

/// False for the thirteen bytes that no character has.
constexpr bool occurs_in_utf8(uint8_t byte) {
  return byte < 0xC0 || (byte >= 0xC2 && byte <= 0xF4);
}

}  // namespace lockstep
