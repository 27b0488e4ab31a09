// Which layers have a window, as GGUF files and Hugging Face folders say it.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/config.h"
#include "engine/models/config_keys.h"

namespace lockstep {

inline constexpr std::string_view kWindowPatternKey = "attention.sliding_window_pattern";

// Each sets `global_period` of a config that has its layers and its window. Global layers must come
// at equal steps.
void read_global_period(const KeyReader& keys, int64_t usual, ModelConfig& config);
void import_global_period(const Checkpoint& checkpoint, int64_t usual, ModelConfig& config);

/// `local` for each local layer, and `global` for the others.
std::vector<int32_t> by_layer_kind(const ModelConfig& config, int64_t local, int64_t global);

}  // namespace lockstep
