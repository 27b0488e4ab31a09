// What sentence-transformers adds to an encoder's folder.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/config.h"

namespace lockstep {

/// Sets the pooling and the normalisation, and lowers the context to the longest input that the
/// folder allows. With no modules.json the tokens' mean is taken, as that library does.
void import_sentence_transformer(Checkpoint& checkpoint, ModelConfig& config);

}  // namespace lockstep
