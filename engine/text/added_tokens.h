// Cutting a text at its added tokens, in the two rounds that Hugging Face's `tokenizers` takes.
#pragma once

#include <string_view>
#include <vector>

#include "engine/text/literal_set.h"

namespace lockstep {

class SubwordModel;
class Vocabulary;

class AddedTokens {
 public:
  /// The user-defined tokens, and perhaps the control tokens. `model` must outlive it.
  AddedTokens(const Metadata& metadata, const Vocabulary& vocabulary, const SubwordModel& model,
              bool with_control);

  /// Finds the raw tokens, normalises each stretch between them, finds the normalised tokens in
  /// that, and leaves the rest to the model. `text` must be valid UTF-8.
  std::vector<Token> encode(std::string_view text) const;

 private:
  const SubwordModel& model_;
  LiteralSet raw_;
  LiteralSet normalised_;
};

}  // namespace lockstep
