#include "harness/outside/generation.h"

#include "engine/base/portable.h"
#include "harness/outside/session.h"

namespace lockstep {

std::vector<Token> generate_outside(Engine& engine, std::span<const Token> prompt,
                                    const Generation& generation,
                                    const std::function<bool(Token)>& on_token) {
  if (!engine.has("cache")) {
    throw Unavailable(
        fmt::format("{} keeps no cache between evaluations, which decoding needs", engine.name()));
  }
  const int64_t length = std::ssize(prompt);
  OutsideSession session(engine, {min64(generation.batch, length), 1, length + generation.count},
                         false);
  std::vector<BatchToken> pending;
  for (const Token token : prompt) {
    pending.push_back({token, 0, false});
  }
  pending.back().output = true;
  std::vector<Token> tokens;
  while (std::ssize(tokens) < generation.count) {
    for (std::span left(pending); !left.empty();) {
      const auto batch = left.first(min64(session.batch(), std::ssize(left)));
      session.evaluate(batch);
      left = left.subspan(batch.size());
    }
    const Token token = sample(session.logits(0), generation.sampling, std::ssize(tokens));
    if (!on_token(token)) {
      break;
    }
    tokens.push_back(token);
    pending = {{token}};
  }
  return tokens;
}

}  // namespace lockstep
