#include "engine/text/tokenizer.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/metadata.h"
#include "engine/text/added_tokens.h"
#include "engine/text/byte_level_bpe.h"
#include "engine/text/keys.h"
#include "engine/text/sentencepiece_bpe.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"
#include "engine/text/wordpiece.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

struct ModelInfo {
  std::string_view name;
  std::unique_ptr<SubwordModel> (*make)(const Metadata& metadata, const Vocabulary& vocabulary);
};

constexpr std::array<ModelInfo, 4> kModels = {{{kByteLevelBpe, make_byte_level_bpe},
                                               {kSentencePieceBpe, make_sentencepiece_bpe},
                                               {kGemma4Bpe, make_gemma4_bpe},
                                               {kWordPiece, make_wordpiece}}};

const ModelInfo& find_model(const Metadata& metadata) {
  const std::optional<std::string> name = metadata.text(keys::kModel);
  if (!name) {
    refuse("{} is missing: the model has no tokenizer", keys::kModel);
  }
  std::vector<std::string> known;
  for (const ModelInfo& model : kModels) {
    if (model.name == *name) {
      return model;
    }
    known.emplace_back(model.name);
  }
  refuse_unknown(keys::kModel, *name, known);
}

/// The token that encode() puts at one end of the text, if the flag under `key` asks for it.
std::optional<Token> token_to_add(const Metadata& metadata, std::string_view key, bool by_default,
                                  std::optional<Token> token) {
  const std::optional<bool> asked = metadata.flag(key);
  if (asked.value_or(false) && !token) {
    refuse("{} is true, but the model names no such token", key);
  }
  return asked.value_or(by_default) ? token : std::nullopt;
}

/// Many GGUF files name no key for the token that ends a turn, and llama.cpp goes by its spelling.
std::vector<Token> read_other_ends(const Metadata& metadata, const Vocabulary& vocabulary) {
  if (const std::vector<int32_t>* listed = metadata.integers(keys::kEndTokens)) {
    return *listed;
  }
  std::vector<Token> ends;
  for (const char* key : keys::kOtherEnds) {
    if (const std::optional<Token> token = read_token(metadata, key, vocabulary.size())) {
      ends.push_back(*token);
    }
  }
  for (const char* spelling :
       {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<|im_end|>", "<|end|>",
        "<end_of_turn>", "<EOT>", "<|return|>", "<|call|>", "[EOT]", "[EOS]", "<eos>", "<turn|>",
        "<|tool_response>", "<\uFF5Cend▁of▁sentence\uFF5C>"}) {
    if (const std::optional<Token> token = vocabulary.find(spelling)) {
      ends.push_back(*token);
    }
  }
  // In gpt-oss's harmony format <|end|> ends the reasoning, and the answer follows it.
  if (vocabulary.find("<|return|>") && vocabulary.find("<|call|>")) {
    std::erase(ends, vocabulary.find("<|end|>"));
  }
  return ends;
}

}  // namespace

struct Tokenizer::State {
  State(const Metadata& metadata, const ModelInfo& info)
      : vocabulary(metadata),
        model(info.make(metadata, vocabulary)),
        all_added(metadata, vocabulary, *model, /*with_control=*/true),
        user_defined(metadata, vocabulary, *model, /*with_control=*/false),
        defaults(model->defaults()),
        bos(read_token(metadata, keys::kBos, vocabulary.size(), defaults.bos)),
        eos(read_token(metadata, keys::kEos, vocabulary.size(), defaults.eos)),
        prefix(defaults.needs_bos ? bos
                                  : token_to_add(metadata, keys::kAddBos, defaults.adds_bos, bos)),
        suffix(defaults.separator ? defaults.separator
                                  : token_to_add(metadata, keys::kAddEos, false, eos)),
        other_ends(read_other_ends(metadata, vocabulary)) {}

  Vocabulary vocabulary;
  std::unique_ptr<SubwordModel> model;
  AddedTokens all_added;
  AddedTokens user_defined;
  SpecialDefaults defaults;
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<Token> prefix;
  std::optional<Token> suffix;
  std::vector<Token> other_ends;
};

Tokenizer::Tokenizer(const Metadata& metadata)
    : state_(std::make_unique<const State>(metadata, find_model(metadata))) {}

Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&& other) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&& other) noexcept = default;

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (const std::optional<int64_t> offset = find_invalid_utf8(text)) {
    refuse("the text is not UTF-8: byte 0x{:02x} at offset {} begins no character",
           static_cast<uint8_t>(text[*offset]), with_commas(*offset));
  }
  const State& state = *state_;
  std::vector<Token> tokens =
      (options.parse_special ? state.all_added : state.user_defined).encode(text);

  // A chat template writes BOS itself, and no model was trained on two.
  const bool has_bos = !state.defaults.repeats_bos && !tokens.empty() && tokens[0] == state.prefix;
  if (options.add_special && state.prefix && !has_bos) {
    tokens.insert(tokens.begin(), *state.prefix);
  }
  if (options.add_special && state.suffix) {
    tokens.push_back(*state.suffix);
  }
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  const Vocabulary& vocabulary = state_->vocabulary;
  std::string text;
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary.size() || vocabulary.type(token) == TokenType::kUnused) {
      continue;
    }
    if (vocabulary.is_added(token)) {
      text += state_->model->added_text(vocabulary.spelling(token));
    } else {
      text += state_->model->decode(token);
    }
  }
  return text;
}

int64_t Tokenizer::size() const {
  return state_->vocabulary.size();
}

std::optional<Token> Tokenizer::bos() const {
  return state_->bos;
}

bool Tokenizer::adds_bos() const {
  return state_->prefix.has_value();
}

bool Tokenizer::ends_text(Token token) const {
  const std::vector<Token>& others = state_->other_ends;
  return token == state_->eos || std::find(others.begin(), others.end(), token) != others.end();
}

}  // namespace lockstep
