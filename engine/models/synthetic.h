// Models with seeded random weights and a vocabulary, the same bits on every machine.
#pragma once

#include <string>
#include <vector>

#include "engine/formats/model_source.h"
#include "engine/models/architecture.h"

namespace lockstep {

std::vector<std::string> synthetic_names();

/// F32 weights, made as they are read. Matrices have a variance of 1 / width, which keeps
/// activations and scores near 1; scales are near 1 and biases near 0.
ModelSource make_synthetic(const std::string& name);

/// The same for any sizes, with only the tensors that the architecture must have.
ModelSource make_synthetic(const ModelConfig& config, const Architecture& architecture);

}  // namespace lockstep
