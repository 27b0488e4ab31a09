// The table of architectures. Each declares its layers, and has a forward pass and Hugging Face's
// names for its parts.
#pragma once

#include <array>
#include <string_view>

#include "engine/models/layers.h"

namespace lockstep {

class Checkpoint;
class Forward;

struct Architecture {
  std::string_view name;                        ///< In GGUF.
  std::array<std::string_view, 4> model_types;  ///< Hugging Face's names, and then blanks.
  std::string_view epsilon_key;
  bool rotary;  ///< Whether it uses RoPE, and so has its keys.
  /// Where a file has a window and names no period; zero if every layer has the window.
  int64_t global_period = 0;
  LayerConfig (*layer_config)(const ModelConfig& config, int layer);
  ValueId (*forward)(Forward& pass, const ModelConfig& config);  ///< Returns the logits.
  /// Reads config.json, and takes each tensor under its GGUF name.
  ModelConfig (*import_checkpoint)(Checkpoint& checkpoint);
};

extern const Architecture kGemma3;
extern const Architecture kGpt2;
extern const Architecture kLlama;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;

// These throw an InputError that lists the known ones.
const Architecture& find_architecture(std::string_view name);
const Architecture& find_model_type(std::string_view model_type);

}  // namespace lockstep
