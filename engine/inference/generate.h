// Greedy generation.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/inference/session.h"

namespace lockstep {

/// Continues `prompt`, which is read `batch` tokens at a time, by up to `count` tokens.
/// `accept` sees each one first; if it says no, generation ends without that token.
std::vector<Token> generate(Model& model, Runtime& runtime, std::span<const Token> prompt,
                            int64_t count, int64_t batch, const std::function<bool(Token)>& accept);

}  // namespace lockstep
