// The part of a tokenizer that `tokenizer.ggml.model` chooses.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/tokenizer.h"

namespace lockstep {

/// For a file that does not say.
struct SpecialDefaults {
  std::optional<Token> bos;
  std::optional<Token> eos;
  bool adds_bos = false;
  /// BOS is added whatever the file says, as in llama.cpp: Gemma 4's first files say not to.
  bool needs_bos = false;
  /// BOS is added even to a text that begins with it.
  bool repeats_bos = false;
  /// Added after each text, in place of EOS.
  std::optional<Token> separator;
};

/// Deals with ordinary text. Added tokens, BOS and EOS are the Tokenizer's business.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;

  /// `text` is valid UTF-8, and not empty.
  virtual std::string normalise(std::string_view text) const = 0;

  /// Appends the tokens of `text`, which is normalised, not empty, and lies between added tokens.
  /// `is_first` if nothing precedes it.
  virtual void encode(std::string_view text, bool is_first, std::vector<Token>& tokens) const = 0;

  /// The bytes of a token that is neither added nor unused.
  virtual std::string decode(Token token) const = 0;

  /// How an added token that is stored as `spelling` stands in a text.
  virtual std::string_view added_text(std::string_view spelling) const { return spelling; }

  virtual SpecialDefaults defaults() const = 0;
};

}  // namespace lockstep
