// BERT's kind of tokenizer: cut the text at spaces and punctuation, then take the longest token
// that begins what is left of each word.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "engine/text/subword_model.h"

namespace lockstep {

class Vocabulary;

/// Its value of `tokenizer.ggml.model`.
inline constexpr std::string_view kWordPiece = "bert";

/// A word of more characters is the unknown token, unless the file gives another limit.
inline constexpr int64_t kUsualLongestWord = 100;

/// GGUF spells BERT's "play" and "##ing" as "▁play" and "ing". `vocabulary` must outlive the
/// result.
std::unique_ptr<SubwordModel> make_wordpiece(const Metadata& metadata,
                                             const Vocabulary& vocabulary);

}  // namespace lockstep
