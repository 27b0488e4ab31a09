// What a case needs to know of a model to make its tokens, whichever engine has read it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/text/tokenizer.h"

namespace lockstep {

class Model;

struct EncodedText {
  std::vector<Token> ids;
  std::optional<Token> bos;  ///< If the model wants one at the start of each text.
};

struct Lexicon {
  std::string model;
  int64_t vocabulary = 0;
  int64_t context = 0;
  /// Control tokens in the text are ordinary text unless they are parsed.
  std::function<EncodedText(const std::string& text, bool parse_special)> encode;

  /// Each throws an InputError.
  void check_tokens(std::span<const Token> tokens) const;
  void check_length(int64_t tokens) const;
};

/// `model` outlives it.
Lexicon lexicon_of(Model& model);

}  // namespace lockstep
