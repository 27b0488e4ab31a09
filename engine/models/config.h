// The sizes of a transformer, and their GGUF keys.
#pragma once

#include <cstdint>
#include <string>

#include "engine/models/rope_scaling.h"

namespace lockstep {

struct ModelSource;
class Metadata;

struct ModelConfig {
  std::string architecture;
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;  ///< Of the feed-forward network.
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;  ///< The positions that it was trained on.
  float epsilon = 1e-5F;
  int64_t rotary_dim = 0;  ///< The values of a head that RoPE rotates; zero without RoPE.
  float rope_base = 10000;
  RopeScaling rope_scaling;
  int64_t window = 0;  ///< The keys that a token sees; zero for all.

  /// If it is not zero, the last of each so many layers is global: it has no window. The others
  /// have RoPE with `local_rope_base`, and no scaling.
  int64_t global_period = 0;
  float local_rope_base = 0;
  float attention_scale = 0;  ///< Zero for the architecture's own.

  int64_t experts = 0;  ///< Zero: no layer is a mixture.
  int64_t chosen_experts = 0;
  int64_t expert_intermediate_size = 0;  ///< Of an expert's feed-forward network.
  bool normalise_routes = true;

  /// See base/fields.h. A new field is optional, and so enters every hash of a model by itself.
  static constexpr void fields(auto& list) {
    list.required("architecture", &ModelConfig::architecture);
    list.required("layers", &ModelConfig::layers);
    list.required("hidden_size", &ModelConfig::hidden_size);
    list.required("intermediate_size", &ModelConfig::intermediate_size);
    list.required("heads", &ModelConfig::heads);
    list.required("kv_heads", &ModelConfig::kv_heads);
    list.required("head_dim", &ModelConfig::head_dim);
    list.required("vocabulary", &ModelConfig::vocabulary);
    list.required("context", &ModelConfig::context);
    list.required("epsilon", &ModelConfig::epsilon);
    list.required("rotary_dim", &ModelConfig::rotary_dim);
    list.required("rope_base", &ModelConfig::rope_base);
    list.required("rope_scaling", &ModelConfig::rope_scaling);
    list.required("window", &ModelConfig::window);
    list.required("experts", &ModelConfig::experts);
    list.required("chosen_experts", &ModelConfig::chosen_experts);
    list.required("expert_intermediate_size", &ModelConfig::expert_intermediate_size);
    list.required("normalise_routes", &ModelConfig::normalise_routes);
    list.optional("global_period", &ModelConfig::global_period);
    list.optional("local_rope_base", &ModelConfig::local_rope_base);
    list.optional("attention_scale", &ModelConfig::attention_scale);
  }
};

/// With its scaling. Any divisors of the frequencies are a tensor of the model.
inline RopeTable rope_table_of(const ModelConfig& config) {
  return scaled({.pairs = config.rotary_dim / 2, .base = config.rope_base}, config.rope_scaling);
}

/// Reads and checks the keys. The vocabulary is the rows of the embedding.
ModelConfig read_config(const ModelSource& source);

/// What the fields that were added after format 1 contribute to a hash of the model. It is empty
/// while they are at their defaults.
std::string added_fields_text(const ModelConfig& config);

void write_config(const ModelConfig& config, Metadata& metadata);

}  // namespace lockstep
