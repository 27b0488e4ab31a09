#include "harness/cases/lexicon.h"

#include "engine/base/strings.h"
#include "engine/models/model.h"

namespace lockstep {

void Lexicon::check_tokens(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary) {
      refuse("token {} is outside the vocabulary of {}, which has {} tokens", token, model,
             with_commas(vocabulary));
    }
  }
}

void Lexicon::check_length(int64_t tokens) const {
  if (tokens > context) {
    refuse("a sequence of {} tokens passes the context of {}, which is {}", with_commas(tokens),
           model, with_commas(context));
  }
}

Lexicon lexicon_of(Model& model) {
  return {model.source().name, model.config().vocabulary, model.config().context,
          [&model](const std::string& text, bool parse_special) {
            const Tokenizer& tokenizer = model.tokenizer();
            return EncodedText{tokenizer.encode(text, {.parse_special = parse_special}),
                               tokenizer.adds_bos() ? tokenizer.bos() : std::nullopt};
          }};
}

}  // namespace lockstep
