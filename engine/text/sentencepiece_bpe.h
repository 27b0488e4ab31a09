// Llama 2's kind of tokenizer: merge the characters of the whole text, with spaces as "▁", and
// spell in bytes those that have no token.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/text/subword_model.h"

namespace lockstep {

class Vocabulary;

/// Its value of `tokenizer.ggml.model`.
inline constexpr std::string_view kSentencePieceBpe = "llama";

/// Gemma 4's value, for the same with a list of merges, no space in front, and BOS always.
inline constexpr std::string_view kGemma4Bpe = "gemma4";

inline constexpr std::string_view kSpaceMark = "▁";

/// "<0x0A>".
std::string byte_piece(uint8_t byte);

/// With a space for each mark.
std::string unmark_spaces(std::string_view piece);

/// Merges by the file's list of merges if it has one, and otherwise by the scores of the tokens.
/// `vocabulary` must outlive the result.
std::unique_ptr<SubwordModel> make_sentencepiece_bpe(const Metadata& metadata,
                                                     const Vocabulary& vocabulary);
std::unique_ptr<SubwordModel> make_gemma4_bpe(const Metadata& metadata,
                                              const Vocabulary& vocabulary);

}  // namespace lockstep
