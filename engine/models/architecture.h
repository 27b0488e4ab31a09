// The table of architectures. Each has one file, with its forward pass and its Hugging Face names.
#pragma once

#include <string_view>

#include "engine/graph/graph.h"
#include "engine/models/config.h"

namespace lockstep {

class Checkpoint;
class Forward;

struct Architecture {
  std::string_view name;  ///< In GGUF, and as Hugging Face's model_type.
  std::string_view epsilon_key;
  bool rotary;  ///< Whether it uses RoPE, and so has its keys.
  ValueId (*forward)(Forward& pass, const ModelConfig& config);  ///< Returns the logits.
  /// Reads config.json, and takes each tensor under its GGUF name.
  ModelConfig (*import_checkpoint)(Checkpoint& checkpoint);
};

extern const Architecture kGpt2;
extern const Architecture kLlama;

/// Throws an InputError that lists the known ones.
const Architecture& find_architecture(std::string_view name);

}  // namespace lockstep
