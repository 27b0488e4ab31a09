#include "harness/run/cases/lexicon.h"

#include "engine/models/input_limits.h"
#include "engine/models/model.h"

namespace lockstep {

void Lexicon::check_tokens(std::span<const Token> tokens) const {
  check_in_vocabulary(tokens, vocabulary, model);
}

void Lexicon::check_length(int64_t tokens) const {
  check_in_context(tokens, context, model);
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
