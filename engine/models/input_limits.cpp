#include "engine/models/input_limits.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {

void check_in_vocabulary(std::span<const Token> tokens, int64_t vocabulary,
                         std::string_view model) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary) {
      refuse("token {} is outside the vocabulary of {}, which has {} tokens", token, model,
             with_commas(vocabulary));
    }
  }
}

void check_in_context(int64_t tokens, int64_t context, std::string_view model) {
  if (tokens > context) {
    refuse("a sequence of {} tokens passes the context of {}, which is {}", with_commas(tokens),
           model, with_commas(context));
  }
}

}  // namespace lockstep
