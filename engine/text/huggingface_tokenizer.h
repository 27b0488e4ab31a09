// A Hugging Face folder's tokenizer, as GGUF's keys.
#pragma once

#include <cstdint>
#include <filesystem>

#include "engine/formats/metadata.h"

namespace lockstep {

bool has_huggingface_tokenizer(const std::filesystem::path& folder);

/// Sets the `tokenizer.*` keys from tokenizer.json, or else from tokenizer.model, vocab.json,
/// tiktoken.model or vocab.txt, with tokenizer_config.json, config.json and generation_config.json
/// where they exist. Tokens are padded with unused ones up to `vocabulary`, the rows of the
/// embedding. Whatever Tokenizer could not reproduce is refused. Gives a sentence for each thing
/// that was passed over.
std::vector<std::string> read_huggingface_tokenizer(const std::filesystem::path& folder,
                                                    int64_t vocabulary, Metadata& metadata);

}  // namespace lockstep
