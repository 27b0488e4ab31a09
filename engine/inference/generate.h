// Continuing one prompt.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/sampling.h"
#include "engine/inference/session.h"

namespace lockstep {

/// Whenever `context` positions are full, the older half of those after the first `keep` goes.
struct ContextShift {
  int64_t context = 0;
  int64_t keep = 0;
};

struct Generation {
  int64_t count = 0;    ///< The most tokens to add. Token i is draw i of the seed.
  int64_t batch = 512;  ///< Tokens of the prompt that are read at a time.
  Sampling sampling;
  std::optional<ContextShift> shift;  ///< Without it, all must fit the model's context.
};

/// `accept` sees each token first; if it says no, generation ends without that token.
std::vector<Token> generate(Model& model, Runtime& runtime, std::span<const Token> prompt,
                            const Generation& generation, const std::function<bool(Token)>& accept);

}  // namespace lockstep
