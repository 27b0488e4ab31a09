#include "engine/text/huggingface_vocabulary.h"

#include <map>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/metadata.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/huggingface_pipeline.h"
#include "engine/text/keys.h"
#include "engine/text/literal_set.h"
#include "engine/text/sentencepiece_bpe.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

/// The members of an object whose keys are token ids, in the order of the numbers.
std::map<int64_t, JsonValue> by_id(const JsonValue& object) {
  std::map<int64_t, JsonValue> members;
  object.for_each_member([&](const std::string& key, const JsonValue& member) {
    const std::optional<int64_t> id = parse_integer(key);
    if (!id) {
      member.reject("expected a token id as the key");
    }
    members.emplace(*id, member);
  });
  return members;
}

}  // namespace

HuggingFaceVocabulary::HuggingFaceVocabulary(const JsonValue& tokenizer, const JsonValue& config,
                                             int64_t rows)
    : HuggingFaceVocabulary(rows) {
  insert_all(tokenizer["model"]["vocab"]);
  if (tokenizer["model"]["byte_fallback"].flag()) {
    mark_bytes(tokenizer["model"]);
  } else if (!is_wordpiece(tokenizer["model"])) {
    check_unknown_token(tokenizer["model"]["unk_token"]);
  }

  tokenizer["added_tokens"].for_each_element([&](const JsonValue& added) {
    if (!leaves_out(added["id"].integer(), added["content"].text())) {
      add(added, checked(added["id"]));
    }
  });
  add_from_config(config);
  if (tokenizer["model"]["byte_fallback"].flag()) {
    keep_marked_spaces_normal();
  }
}

HuggingFaceVocabulary::HuggingFaceVocabulary(const SentencePieceFile& file, const JsonValue& config,
                                             const JsonValue& added_tokens, int64_t rows)
    : HuggingFaceVocabulary(rows) {
  for (Token token = 0; token < std::ssize(file.pieces); ++token) {
    spellings_[token] = file.pieces[token].spelling;
    types_[token] = file.pieces[token].type;
    tokens_.insert(spellings_[token], token);
  }
  add_from_config(config);
  add_from_older_file(added_tokens);
}

HuggingFaceVocabulary HuggingFaceVocabulary::of_vocab_json(const JsonValue& vocab,
                                                           const JsonValue& config,
                                                           const JsonValue& added_tokens,
                                                           const JsonValue& special_tokens,
                                                           int64_t rows) {
  HuggingFaceVocabulary tokens(rows);
  tokens.insert_all(vocab);
  tokens.add_from_config(config);
  tokens.add_from_older_file(added_tokens);
  tokens.mark_special(config, special_tokens, {"<|endoftext|>"});
  return tokens;
}

HuggingFaceVocabulary HuggingFaceVocabulary::of_vocab_txt(const std::vector<std::string>& lines,
                                                          const JsonValue& config,
                                                          const JsonValue& added_tokens,
                                                          const JsonValue& special_tokens,
                                                          int64_t rows) {
  HuggingFaceVocabulary tokens(rows);
  // Of two equal lines the later counts.
  for (auto token = static_cast<Token>(lines.size()) - 1; token >= 0; --token) {
    if (tokens.tokens_.insert(lines[token], token) == token) {
      tokens.spellings_[token] = lines[token];
      tokens.types_[token] = TokenType::kNormal;
    }
  }
  tokens.add_from_config(config);
  tokens.add_from_older_file(added_tokens);
  // transformers looks for those of added_tokens.json in the normalised text.
  added_tokens.for_each_member([&](const std::string& spelling, const JsonValue& /*id*/) {
    const std::optional<Token> token = tokens.find(spelling);
    if (token && config["added_tokens_decoder"].is_null()) {
      tokens.normalised_.insert(*token);
    }
  });
  tokens.mark_special(config, special_tokens, {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"});
  return tokens;
}

HuggingFaceVocabulary HuggingFaceVocabulary::of_tiktoken(const std::vector<std::string>& ranked,
                                                         const std::vector<std::string>& control,
                                                         const JsonValue& config, int64_t rows) {
  HuggingFaceVocabulary tokens(rows);
  Token token = 0;
  for (const std::string& spelling : ranked) {
    tokens.insert(spelling, token++, config);
  }
  for (const std::string& spelling : control) {
    tokens.insert(spelling, token, config);
    tokens.types_[token++] = TokenType::kControl;
  }
  return tokens;
}

void HuggingFaceVocabulary::mark_special(const JsonValue& config, const JsonValue& special_tokens,
                                         std::vector<std::string> by_default) {
  std::vector<std::string> special = std::move(by_default);
  for (const JsonValue* file : {&config, &special_tokens}) {
    for (const char* role : {"bos_token", "eos_token", "unk_token", "pad_token", "cls_token",
                             "sep_token", "mask_token", "additional_special_tokens"}) {
      for (const JsonValue& name : (*file)[role].one_or_more()) {
        if (!name.is_null()) {
          special.push_back(name.is_text() ? name.text() : name["content"].text());
        }
      }
    }
  }
  for (const std::string& spelling : special) {
    if (const std::optional<Token> token = find(spelling);
        token && types_[*token] != TokenType::kControl) {
      types_[*token] = TokenType::kControl;
      normalised_.erase(*token);
    }
  }
}

std::vector<std::string> HuggingFaceVocabulary::warnings() const {
  if (left_out_.empty()) {
    return {};
  }
  return {"these added tokens have no row in the embedding, and are read as ordinary text: " +
          printable(join({left_out_.begin(), left_out_.end()}))};
}

void HuggingFaceVocabulary::insert_all(const JsonValue& vocab) {
  vocab.for_each_member(
      [&](const std::string& spelling, const JsonValue& id) { insert(spelling, checked(id), id); });
  if (tokens_.size() == 0) {
    vocab.reject("there are no tokens");
  }
}

bool HuggingFaceVocabulary::leaves_out(int64_t id, const std::string& spelling) {
  const bool is_past = id >= std::ssize(types_) && !find(spelling);
  if (is_past) {
    left_out_.insert(spelling);
  }
  return is_past;
}

// It does not say which tokens are special.
void HuggingFaceVocabulary::add_from_older_file(const JsonValue& added_tokens) {
  added_tokens.for_each_member([&](const std::string& spelling, const JsonValue& id) {
    if (!find(spelling) && !leaves_out(id.integer(), spelling)) {
      insert(spelling, checked(id), id);
      types_[checked(id)] = TokenType::kUserDefined;
    }
  });
}

std::optional<Token> HuggingFaceVocabulary::find(std::string_view spelling) const {
  const Token* token = tokens_.find(spelling);
  return token != nullptr ? std::optional(*token) : std::nullopt;
}

void HuggingFaceVocabulary::make_visible(std::string_view spelling) {
  if (const std::optional<Token> token = find(spelling);
      token && types_[*token] == TokenType::kControl) {
    types_[*token] = TokenType::kUserDefined;
  }
}

void HuggingFaceVocabulary::store(Metadata& metadata) const {
  store({spellings_.begin(), spellings_.end()}, metadata);
}

void HuggingFaceVocabulary::store_as_wordpiece(Metadata& metadata) const {
  std::vector<std::string> spellings(spellings_.begin(), spellings_.end());
  for (Token token = 0; token < std::ssize(spellings); ++token) {
    std::string& spelling = spellings[token];
    const bool is_never_a_word = only_added_.contains(token) && !normalised_.contains(token);
    if (types_[token] == TokenType::kNormal && spelling.starts_with("##") && spelling.size() > 2) {
      spelling.erase(0, 2);
      if (spelling.starts_with(kSpaceMark) && spelling != kSpaceMark) {
        refuse(R"(token {}: GGUF cannot tell "##{}" from the start of a word)", token,
               printable(spelling));
      }
    } else if (types_[token] != TokenType::kControl && !is_never_a_word && !spelling.empty()) {
      spelling.insert(0, kSpaceMark);
    }
  }
  store(std::move(spellings), metadata);
}

void HuggingFaceVocabulary::store(std::vector<std::string> spellings, Metadata& metadata) const {
  std::vector<int32_t> types(types_.size());
  for (size_t token = 0; token < types_.size(); ++token) {
    types[token] = static_cast<int32_t>(types_[token]);
    if (types_[token] == TokenType::kUnused) {
      spellings[token] = fmt::format("[PAD{}]", token);
    }
  }
  metadata.set(tokenizer_keys::kTokens, std::move(spellings));
  metadata.set(tokenizer_keys::kTokenTypes, std::move(types));
  if (!literal_.empty()) {
    metadata.set(tokenizer_keys::kLiteralTokens, literal_);
  }
  if (!normalised_.empty()) {
    metadata.set(tokenizer_keys::kNormalisedTokens,
                 std::vector<int32_t>(normalised_.begin(), normalised_.end()));
  }
}

Token HuggingFaceVocabulary::checked(int64_t id, const JsonValue& place) const {
  if (id < 0 || id >= std::ssize(types_)) {
    place.reject(fmt::format("token {} is outside the model's vocabulary of {}", id,
                             with_commas(std::ssize(types_))));
  }
  return static_cast<Token>(id);
}

void HuggingFaceVocabulary::insert(std::string_view spelling, Token token, const JsonValue& place) {
  if (types_[token] != TokenType::kUnused) {
    place.reject(fmt::format(R"(id {} belongs to "{}")", token, printable(spellings_[token])));
  }
  spellings_[token] = spelling;
  types_[token] = TokenType::kNormal;
  tokens_.insert(spelling, token);
}

void HuggingFaceVocabulary::add(const JsonValue& added, Token token) {
  for (const char* option : {"lstrip", "rstrip", "single_word"}) {
    added[option].require_unset();
  }
  const std::string& spelling = added["content"].text();
  if (spelling.empty() || spelling.size() > kLongestLiteral) {
    added["content"].reject(fmt::format("expected 1 to {} bytes", kLongestLiteral));
  }
  // `tokenizers` disregards the stated id: a known token keeps its own, a new one gets the next.
  const std::optional<Token> known = find(spelling);
  const Token assigned = known.value_or(static_cast<Token>(tokens_.size()));
  if (token != assigned) {
    added.reject(fmt::format(R"("{}" is listed as token {}, but Hugging Face makes it token {})",
                             printable(spelling), token, assigned));
  }
  if (!known) {
    insert(spelling, token, added);
    only_added_.insert(token);
  }
  const bool is_special = added["special"].flag();
  types_[token] = is_special ? TokenType::kControl : TokenType::kUserDefined;
  if (added["normalized"].flag(!is_special)) {
    normalised_.insert(token);
  }
}

// Where both files list a token, tokenizer.json decides.
void HuggingFaceVocabulary::add_from_config(const JsonValue& config) {
  for (const auto& [id, added] : by_id(config["added_tokens_decoder"])) {
    if (leaves_out(id, added["content"].text())) {
      continue;
    }
    const Token token = checked(id, added);
    const bool is_added =
        types_[token] == TokenType::kControl || types_[token] == TokenType::kUserDefined;
    if (!is_added || spellings_[token] != added["content"].text()) {
      add(added, token);
    }
  }
}

// Gemma 3 lists its runs of spaces as added tokens, though it is the merges that make them. As
// user-defined tokens they would be decoded with the marks for the spaces.
void HuggingFaceVocabulary::keep_marked_spaces_normal() {
  for (Token token = 0; token < std::ssize(types_); ++token) {
    if (types_[token] == TokenType::kUserDefined && !only_added_.contains(token) &&
        spellings_[token].find(kSpaceMark) != std::string_view::npos) {
      types_[token] = TokenType::kNormal;
      literal_.push_back(token);
    }
  }
}

void HuggingFaceVocabulary::mark_bytes(const JsonValue& model) {
  for (int byte = 0; byte < 256; ++byte) {
    if (const std::optional<Token> token = find(byte_piece(static_cast<uint8_t>(byte)))) {
      types_[*token] = TokenType::kByte;
    } else if (occurs_in_utf8(static_cast<uint8_t>(byte))) {
      model["byte_fallback"].reject(fmt::format("there is no token for byte 0x{:02x}", byte));
    }
  }
}

// GGUF cannot say that a byte without a token becomes the unknown token, rather than nothing.
void HuggingFaceVocabulary::check_unknown_token(const JsonValue& unknown) const {
  if (unknown.is_null()) {
    return;
  }
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = spell_bytes(std::string(1, static_cast<char>(byte)));
    if (occurs_in_utf8(static_cast<uint8_t>(byte)) && !find(spelling)) {
      unknown.reject(fmt::format("standing in for byte 0x{:02x} is not supported", byte));
    }
  }
}

}  // namespace lockstep
