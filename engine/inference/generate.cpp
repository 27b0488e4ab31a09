#include "engine/inference/generate.h"

#include "engine/base/portable.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

void check_shift(const ContextShift& shift, const Model& model, int64_t prompt_length) {
  check_shiftable(model);
  if (prompt_length > shift.context) {
    refuse("a prompt of {} tokens passes the context of {}", with_commas(prompt_length),
           with_commas(shift.context));
  }
  if (shift.keep < 0 || shift.keep >= shift.context) {
    refuse("a shift that keeps {} tokens frees nothing in a context of {}", with_commas(shift.keep),
           with_commas(shift.context));
  }
}

}  // namespace

std::vector<Token> generate(Model& model, Runtime& runtime, std::span<const Token> prompt,
                            const Generation& generation,
                            const std::function<bool(Token)>& accept) {
  if (model.config().is_encoder()) {
    refuse("{} is an embedding model, and generates no text", model.source().name);
  }
  if (prompt.empty()) {
    refuse("the prompt has no tokens");
  }
  check_sampling(generation.sampling);
  std::vector<BatchToken> pending;
  for (const Token token : prompt) {
    pending.push_back({token, 0, pending.size() + 1 == prompt.size()});
  }
  SessionLimits limits = limits_for(pending, generation.batch);
  limits.revisits = generation.shift.has_value();
  limits.context += max64(generation.count - 1, 0);  // The last token is never evaluated.
  const std::optional<ContextShift>& shift = generation.shift;
  if (shift) {
    check_shift(*shift, model, std::ssize(prompt));
    limits.context = min64(limits.context, shift->context);
  }
  Session session(model, runtime, limits);

  std::vector<Token> tokens;
  while (std::ssize(tokens) < generation.count) {
    if (shift && session.length(0) == shift->context) {
      session.shift(0, shift->keep, max64((shift->context - shift->keep) / 2, 1));
    }
    Token next = 0;
    session.stream(pending, [&](Place, std::span<const float> logits) {
      next = sample(logits, generation.sampling, std::ssize(tokens));
    });
    if (!accept(next)) {
      break;
    }
    tokens.push_back(next);
    pending = {{next}};
  }
  return tokens;
}

}  // namespace lockstep
