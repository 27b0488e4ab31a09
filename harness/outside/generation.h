// Continues a prompt in an outside engine. The draws are ours, so a seed means the same everywhere.
#pragma once

#include "engine/inference/generate.h"
#include "harness/outside/engine.h"

namespace lockstep {

/// As generate() does, but never with a context shift.
std::vector<Token> generate_outside(Engine& engine, std::span<const Token> prompt,
                                    const Generation& generation,
                                    const std::function<bool(Token)>& on_token);

}  // namespace lockstep
