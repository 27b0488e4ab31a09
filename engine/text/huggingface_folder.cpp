#include "engine/text/huggingface_folder.h"

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/text/huggingface_pipeline.h"
#include "engine/text/keys.h"

namespace lockstep {

namespace keys = tokenizer_keys;

JsonValue tokenizer_class(const TokenizerFiles& files) {
  const JsonValue named = files.tokenizer_config["tokenizer_class"];
  return named.is_null() ? files.config["model_type"] : named;
}

std::optional<Token> named_token(const TokenizerFiles& folder, std::string_view field,
                                 const HuggingFaceVocabulary& vocabulary) {
  for (const JsonValue* document : {&folder.tokenizer_config, &folder.special_tokens_map}) {
    const JsonValue name = (*document)[field];
    if (name.is_null()) {
      continue;
    }
    if (const auto token = vocabulary.find(name.is_text() ? name.text() : name["content"].text())) {
      return token;
    }
  }
  return std::nullopt;
}

void set_token(Metadata& metadata, const char* key, Token token) {
  metadata.set(key, static_cast<uint32_t>(token));
}

void store_framing(const TokenizerFiles& folder, const HuggingFaceVocabulary& vocabulary,
                   Metadata& metadata, Warnings& warnings) {
  const Framing framing = read_framing(folder.tokenizer["post_processor"]);
  for (const auto& [key, adds] : {std::pair("add_bos_token", framing.before.has_value()),
                                  std::pair("add_eos_token", framing.after.has_value())}) {
    if (folder.tokenizer_config[key].flag(adds) != adds) {
      warnings.push_back(fmt::format(
          "tokenizer_config.json has {}: {}, but tokenizer.json adds {} token; the latter is "
          "followed, as in transformers 5, while transformers 4 and GGUF files may follow the "
          "former",
          key, !adds, adds ? "that" : "no such"));
    }
  }
  metadata.set(keys::kAddBos, framing.before.has_value());
  metadata.set(keys::kAddEos, framing.after.has_value());
  if (framing.before) {
    set_token(metadata, keys::kBos, vocabulary.checked(*framing.before));
  }
  if (framing.after) {
    set_token(metadata, keys::kEos, vocabulary.checked(*framing.after));
  }
}

std::vector<std::string> read_lines(const std::filesystem::path& path) {
  std::vector<std::string> lines = split(read_file(path), '\n');
  if (lines.back().empty()) {
    lines.pop_back();
  }
  for (std::string& line : lines) {
    std::erase(line, '\r');
  }
  return lines;
}

void check_token_count(const std::filesystem::path& path, int64_t tokens, int64_t rows) {
  if (tokens > rows) {
    refuse("{}: {} tokens are more than the model's vocabulary of {}", path.string(),
           with_commas(tokens), with_commas(rows));
  }
}

}  // namespace lockstep
