// GPT-2's spelling of bytes: one visible character for each, so that a space is "Ġ".
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

std::string spell_bytes(std::string_view bytes);

/// The bytes that `spelling` stands for; nothing if it has a character outside the alphabet.
std::optional<std::string> unspell_bytes(std::string_view spelling);

}  // namespace lockstep
