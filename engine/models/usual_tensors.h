// Other ways in which a GGUF file may hold the same tensors.
#pragma once

#include "engine/formats/model_source.h"

namespace lockstep {

/// Drops the outer axes of extent 1 with which some writers pad every shape, and stacks the experts
/// that early Mixtral files hold one by one, as blk.0.ffn_up.3.weight.
ModelSource with_usual_tensors(ModelSource source);

/// The last layers of some files predict further tokens, for speculation.
void drop_draft_layers(ModelSource& source, std::string_view architecture);

/// If the tensor `fused` is there, it becomes two: its first `rows` rows, and the rest.
void split_rows(TensorSources& tensors, const std::string& fused, int64_t rows,
                const std::string& first, const std::string& second);

}  // namespace lockstep
