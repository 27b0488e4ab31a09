// The RoPE settings of a Hugging Face folder.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/config.h"

namespace lockstep {

inline constexpr const char* kRopeParameters = "rope_parameters";

/// Sets the base and the scaling. `config` has its head dim, its context and the default base.
/// `parameters` is where transformers 5 keeps them in config.json. An architecture that usually
/// rotates only a share of each head may state another share.
void import_rope(Checkpoint& checkpoint, ModelConfig& config,
                 const std::string& parameters = kRopeParameters, double usual_share = 1);

}  // namespace lockstep
