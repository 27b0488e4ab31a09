// Finding added tokens in text: fixed strings, of which the leftmost and then the longest wins.
#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/tokenizer.h"

namespace lockstep {

/// Bounds the work that a search does at each byte of the text.
inline constexpr size_t kLongestLiteral = 1024;

struct Literal {
  std::string text;
  Token token = 0;
};

class LiteralSet {
 public:
  struct Match {
    size_t offset;
    size_t bytes;
    Token token;
  };

  LiteralSet() = default;
  /// An empty literal never matches. One that is too long, or not UTF-8, is an InputError.
  explicit LiteralSet(std::vector<Literal> literals);

  std::optional<Match> find(std::string_view text) const;

 private:
  const Literal* longest_at_start(std::string_view text) const;

  std::vector<Literal> literals_;  ///< Sorted, so that those with a common prefix are adjacent.
  std::bitset<256> first_bytes_;
};

}  // namespace lockstep
