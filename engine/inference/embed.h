// Embeddings of any number of inputs.
#pragma once

#include "engine/inference/session.h"

namespace lockstep {

/// `session` is one of `model`, and is left empty. Throws an InputError unless that is an encoder.
std::vector<std::vector<float>> embed(const Model& model, Session& session,
                                      std::span<const std::vector<Token>> inputs);

}  // namespace lockstep
