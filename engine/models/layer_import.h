// Parts of a layer that several architectures store alike in a Hugging Face folder.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/config.h"

namespace lockstep {

/// The matrices under `block`experts of a layer. They are stored one by one, under Mixtral's names
/// or the usual ones, or all in two tensors.
void import_experts(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer,
                    const std::string& block);

/// The four matrices of plain attention.
void import_projections(Checkpoint& checkpoint, int64_t layer);

/// The three matrices under mlp.
void import_gated_network(Checkpoint& checkpoint, int64_t layer);

}  // namespace lockstep
