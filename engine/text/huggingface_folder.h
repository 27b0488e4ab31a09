// The JSON files of a Hugging Face folder, and what the readers of each kind of tokenizer share.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/json.h"
#include "engine/formats/metadata.h"
#include "engine/text/huggingface_vocabulary.h"

namespace lockstep {

/// A sentence for each thing that was passed over.
using Warnings = std::vector<std::string>;

/// A file that is missing reads as null.
struct TokenizerFiles {
  explicit TokenizerFiles(const std::filesystem::path& path)
      : tokenizer(JsonValue::read_lenient(path / "tokenizer.json")),
        tokenizer_config(JsonValue::read_lenient(path / "tokenizer_config.json")),
        added_tokens(JsonValue::read_lenient(path / "added_tokens.json")),
        special_tokens_map(JsonValue::read_lenient(path / "special_tokens_map.json")),
        config(JsonValue::read_lenient(path / "config.json")),
        generation_config(JsonValue::read_lenient(path / "generation_config.json")) {}

  JsonValue tokenizer;
  JsonValue tokenizer_config;
  JsonValue added_tokens;
  JsonValue special_tokens_map;
  JsonValue config;
  JsonValue generation_config;
};

/// Where the kind of tokenizer is named, for files that do not describe their steps.
JsonValue tokenizer_class(const TokenizerFiles& files);

/// The token that the tokenizer's files name under `field`.
std::optional<Token> named_token(const TokenizerFiles& folder, std::string_view field,
                                 const HuggingFaceVocabulary& vocabulary);

void set_token(Metadata& metadata, const char* key, Token token);

/// The post-processor alone decides what is added, as in `transformers` 5.
void store_framing(const TokenizerFiles& folder, const HuggingFaceVocabulary& vocabulary,
                   Metadata& metadata, Warnings& warnings);

/// The lines of a text file, which may end in CR LF.
std::vector<std::string> read_lines(const std::filesystem::path& path);

/// Refuses a file with more tokens than the embedding has rows.
void check_token_count(const std::filesystem::path& path, int64_t tokens, int64_t rows);

}  // namespace lockstep
