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

/// A hybrid's Recurrence::pattern, from `layer_types`, in which `recurrent` stands for a layer
/// without attention. `has_attention` decides where that key is absent.
std::string import_layer_pattern(const Checkpoint& checkpoint, int64_t layers,
                                 const std::string& recurrent,
                                 const std::function<bool(int64_t)>& has_attention);

/// From PyTorch's [channels, 1, taps].
TensorSource convolution_taps(const TensorSource& stored);

}  // namespace lockstep
