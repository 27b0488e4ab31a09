// The part of a tokenizer that `tokenizer.ggml.model` chooses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/text/tokenizer.h"

namespace lockstep {

/// Deals with ordinary text. Added tokens, BOS and EOS are the Tokenizer's business.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;

  /// Appends the tokens of `text`, which is valid UTF-8 and lies between added tokens.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) const = 0;

  /// The bytes of a token that is neither added nor unused.
  virtual std::string decode(Token token) const = 0;

  /// For a file that does not say.
  virtual bool adds_bos_by_default() const = 0;
};

}  // namespace lockstep
