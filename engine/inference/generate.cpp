#include "engine/inference/generate.h"

#include "engine/inference/distribution.h"

namespace lockstep {

std::vector<Token> generate(Model& model, Runtime& runtime, std::span<const Token> prompt,
                            int64_t count, int64_t batch,
                            const std::function<bool(Token)>& accept) {
  if (prompt.empty()) {
    refuse("the prompt has no tokens");
  }
  std::vector<BatchToken> pending;
  for (const Token token : prompt) {
    pending.push_back({token, 0, pending.size() + 1 == prompt.size()});
  }
  SessionLimits limits = limits_for(pending, batch);
  limits.context += std::max<int64_t>(count - 1, 0);  // The last token is never evaluated.
  Session session(model, runtime, limits);

  std::vector<Token> tokens;
  while (std::ssize(tokens) < count) {
    Token next = 0;
    session.stream(pending,
                   [&](Place, std::span<const float> logits) { next = most_likely(logits); });
    if (!accept(next)) {
      break;
    }
    tokens.push_back(next);
    pending = {{next}};
  }
  return tokens;
}

}  // namespace lockstep
