// Most words of a long text have occurred before, and copying their tokens beats merging again.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "engine/text/flat_map.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

/// For one text, which must outlive it.
class WordCache {
 public:
  /// `tokens` may only grow while the cache lives.
  WordCache(std::string_view text, std::vector<Token>& tokens)
      : tokens_(tokens), is_used_(text.size() >= kShortestText) {}

  /// Appends the tokens of `word`, a part of the text, or has `encode()` append them.
  template <typename Encode>
  void append(std::string_view word, const Encode& encode) {
    if (const Place* place = is_used_ ? places_.find(word) : nullptr) {
      for (size_t at = place->first; at < place->last; ++at) {
        tokens_.push_back(tokens_[at]);
      }
      return;
    }
    const size_t first = tokens_.size();
    encode();
    if (is_used_ && places_.size() < kMostWords) {
      places_.insert(word, {first, tokens_.size()});
    }
  }

 private:
  static constexpr size_t kShortestText = 4096;  ///< A shorter one repeats too few words.
  static constexpr size_t kMostWords = size_t{1} << 16U;

  struct Place {
    size_t first = 0;
    size_t last = 0;
  };

  std::vector<Token>& tokens_;
  bool is_used_;
  FlatMap<std::string_view, Place> places_;
};

}  // namespace lockstep
