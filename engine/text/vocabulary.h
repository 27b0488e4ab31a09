// A model's tokens: their spellings and their types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/flat_map.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

inline constexpr int64_t kLargestVocabulary = int64_t{1} << 22;

/// Numbered as in GGUF.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// The token under `key`, which must be one of `size`. Nothing if the file says that there is none,
/// and `fallback` if it does not say.
std::optional<Token> read_token(const Metadata& metadata, std::string_view key, int64_t size,
                                std::optional<Token> fallback = {});

class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  int64_t size() const { return std::ssize(spellings_); }
  const std::string& spelling(Token token) const { return spellings_[token]; }
  TokenType type(Token token) const { return types_[token]; }

  /// Whether the token is found in the text as it is spelled, before words are cut.
  bool is_added(Token token) const;

  /// Never an unused token. Of several with one spelling, a normal one, and otherwise the first.
  std::optional<Token> find(std::string_view spelling) const;

 private:
  std::vector<std::string> spellings_;
  std::vector<TokenType> types_;
  FlatMap<std::string_view, Token> tokens_;  ///< The keys point into spellings_.
};

}  // namespace lockstep
