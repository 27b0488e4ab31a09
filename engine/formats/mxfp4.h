// Weights that a Hugging Face folder stores as MXFP4, as gpt-oss does.
#pragma once

#include "engine/formats/safetensors.h"

namespace lockstep {

/// Adds the weight NAME, in GGUF's blocks, for each NAME_blocks with its NAME_scales.
void join_mxfp4(SafetensorsTensors& tensors);

}  // namespace lockstep
