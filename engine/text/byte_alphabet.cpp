#include "engine/text/byte_alphabet.h"

#include <array>
#include <cstdint>

namespace lockstep {
namespace {

/// One past the last character: 68 bytes are invisible in Latin-1, and move to U+0100 and up.
constexpr uint32_t kAlphabetEnd = 0x100 + 68;

struct Alphabet {
  std::array<uint32_t, 256> character_of_byte{};
  std::array<uint8_t, kAlphabetEnd> byte_of_character{};
};

constexpr Alphabet make_alphabet() {
  Alphabet alphabet;
  uint32_t next_spare = 0x100;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const uint32_t character = is_visible ? byte : next_spare++;
    alphabet.character_of_byte[byte] = character;
    alphabet.byte_of_character[character] = static_cast<uint8_t>(byte);
  }
  return alphabet;
}

constexpr Alphabet kAlphabet = make_alphabet();

/// Takes a character of one or two bytes from the front. Anything else gives kAlphabetEnd.
uint32_t take_character(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  text.remove_prefix(1);
  if (lead < 0x80) {
    return lead;
  }
  const auto next = static_cast<uint8_t>(text.empty() ? 0 : text[0]);
  if (lead < 0xC2 || lead > 0xDF || (next & 0xC0U) != 0x80U) {
    return kAlphabetEnd;
  }
  text.remove_prefix(1);
  return ((lead & 0x1FU) << 6U) | (next & 0x3FU);
}

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const uint32_t character = kAlphabet.character_of_byte[static_cast<uint8_t>(byte)];
    if (character < 0x80) {
      spelling += static_cast<char>(character);
    } else {
      spelling += static_cast<char>(0xC0U | (character >> 6U));
      spelling += static_cast<char>(0x80U | (character & 0x3FU));
    }
  }
  return spelling;
}

std::optional<std::string> unspell_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const uint32_t character = take_character(spelling);
    if (character >= kAlphabetEnd) {
      return std::nullopt;
    }
    const uint8_t byte = kAlphabet.byte_of_character[character];
    if (kAlphabet.character_of_byte[byte] != character) {
      return std::nullopt;
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace lockstep
