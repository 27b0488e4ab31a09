// The table of architectures. Each declares its layers, and has a forward pass and Hugging Face's
// names for its parts.
#pragma once

#include <array>
#include <string_view>

#include "engine/models/layers.h"

namespace lockstep {

class Checkpoint;
class Forward;
class KeyReader;
class KeyWriter;

struct Architecture {
  std::string_view name;                        ///< In GGUF.
  std::array<std::string_view, 5> model_types;  ///< Hugging Face's names, and then blanks.
  std::string_view epsilon_key;
  bool rotary;  ///< Whether it uses RoPE, and so has its keys.
  LayerConfig (*layer_config)(const ModelConfig& config, int layer);
  ValueId (*forward)(Forward& pass, const ModelConfig& config);  ///< Returns the result.
  /// Reads config.json, and takes each tensor under its GGUF name.
  ModelConfig (*import_checkpoint)(Checkpoint& checkpoint);

  // These may be null.
  /// Reads its own keys, before the common ones. `config` has the layers, hidden size and window.
  void (*read_keys)(const KeyReader& keys, ModelConfig& config) = nullptr;
  /// Writes them, over the common ones.
  void (*write_keys)(const ModelConfig& config, const KeyWriter& keys) = nullptr;
  /// Brings the other forms that its GGUF files come in to the usual one.
  void (*tidy_gguf)(ModelSource& source) = nullptr;
};

extern const Architecture kBert;
extern const Architecture kDeepSeek;
extern const Architecture kGemma3;
extern const Architecture kGemma4;
extern const Architecture kGpt2;
extern const Architecture kGptOss;
extern const Architecture kLfm2;
extern const Architecture kLfm2Moe;
extern const Architecture kLlama;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;
extern const Architecture kQwen35;
extern const Architecture kQwen35Moe;

/// Null for a name that we do not know.
const Architecture* architecture_named(std::string_view name);

// These throw an InputError that lists the known ones.
const Architecture& find_architecture(std::string_view name);
const Architecture& find_model_type(std::string_view model_type);

}  // namespace lockstep
