#include "engine/text/vocabulary.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/metadata.h"
#include "engine/text/keys.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

std::vector<std::string> read_spellings(const Metadata& metadata) {
  const std::vector<std::string>* spellings = metadata.texts(keys::kTokens);
  if (spellings == nullptr || spellings->empty()) {
    refuse("{} is missing or empty", keys::kTokens);
  }
  if (std::ssize(*spellings) > kLargestVocabulary) {
    refuse("{}: {} tokens are more than the limit of {}", keys::kTokens,
           with_commas(std::ssize(*spellings)), with_commas(kLargestVocabulary));
  }
  return *spellings;
}

std::vector<TokenType> read_types(const Metadata& metadata, size_t count) {
  std::vector<TokenType> types(count, TokenType::kNormal);
  const std::vector<int32_t>* numbers = metadata.integers(keys::kTokenTypes);
  if (numbers == nullptr) {
    return types;
  }
  if (numbers->size() != count) {
    refuse("{}: {} types for {} tokens", keys::kTokenTypes, numbers->size(), count);
  }
  for (size_t token = 0; token < count; ++token) {
    const int32_t number = (*numbers)[token];
    if (number < 0 || number > static_cast<int32_t>(TokenType::kByte)) {
      refuse("{}: token {} has the unknown type {}", keys::kTokenTypes, token, number);
    }
    // Zero is a writer's way of not saying.
    if (number != 0) {
      types[token] = static_cast<TokenType>(number);
    }
  }
  return types;
}

}  // namespace

std::optional<Token> read_token(const Metadata& metadata, std::string_view key, int64_t size,
                                std::optional<Token> fallback) {
  const std::optional<int64_t> id = metadata.integer(key);
  if (!id) {
    return fallback && *fallback < size ? fallback : std::nullopt;
  }
  // Some writers say "none" with -1, in either signedness.
  if (*id == -1 || *id == int64_t{UINT32_MAX}) {
    return std::nullopt;
  }
  if (*id < 0 || *id >= size) {
    refuse("{}: token {} is outside the vocabulary of {}", key, *id, with_commas(size));
  }
  return static_cast<Token>(*id);
}

Vocabulary::Vocabulary(const Metadata& metadata)
    : spellings_(read_spellings(metadata)),
      types_(read_types(metadata, spellings_.size())),
      tokens_(spellings_.size()) {
  for (Token token = 0; token < size(); ++token) {
    if (type(token) == TokenType::kUnused) {
      continue;
    }
    Token& found = tokens_.insert(spelling(token), token);
    if (type(token) == TokenType::kNormal && type(found) != TokenType::kNormal) {
      found = token;
    }
  }
}

bool Vocabulary::is_added(Token token) const {
  const TokenType kind = type(token);
  return kind == TokenType::kControl || kind == TokenType::kUserDefined ||
         kind == TokenType::kUnknown;
}

std::optional<Token> Vocabulary::find(std::string_view spelling) const {
  const Token* token = tokens_.find(spelling);
  return token != nullptr ? std::optional(*token) : std::nullopt;
}

}  // namespace lockstep
