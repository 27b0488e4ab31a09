// GPT-2's kind of tokenizer: cut the text into words, then merge the bytes of each.
#pragma once

#include <memory>
#include <string_view>

#include "engine/text/subword_model.h"

namespace lockstep {

class Vocabulary;

/// Its value of `tokenizer.ggml.model`.
inline constexpr std::string_view kByteLevelBpe = "gpt2";

/// `vocabulary` must outlive the result.
std::unique_ptr<SubwordModel> make_byte_level_bpe(const Metadata& metadata,
                                                  const Vocabulary& vocabulary);

}  // namespace lockstep
