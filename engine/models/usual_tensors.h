// Other ways in which a GGUF file may hold the same tensors.
#pragma once

#include "engine/formats/model_source.h"

namespace lockstep {

/// Drops the outer axes of extent 1 with which some writers pad every shape, and stacks the experts
/// that early Mixtral files hold one by one, as blk.0.ffn_up.3.weight.
ModelSource with_usual_tensors(ModelSource source);

}  // namespace lockstep
