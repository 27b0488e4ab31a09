// Qwen 3.5's files, for its entry in the table of architectures.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/config.h"
#include "engine/models/config_keys.h"

namespace lockstep::qwen35 {

void read_keys(const KeyReader& keys, ModelConfig& config);
void write_keys(const ModelConfig& config, const KeyWriter& keys);
void tidy_gguf(ModelSource& source);
ModelConfig import_checkpoint(Checkpoint& checkpoint);

}  // namespace lockstep::qwen35
