// The sizes of a transformer, and their GGUF keys.
#pragma once

#include <cstdint>
#include <string>

#include "engine/models/rope_scaling.h"

namespace lockstep {

struct ModelSource;
class KeyReader;
class KeyWriter;
class Metadata;

/// DeepSeek's attention. The cache has one head: a latent vector and the rotated part of the key,
/// which together are ModelConfig::head_dim wide.
struct LatentAttention {
  int64_t rank = 0;        ///< Of the latent vector; zero in other models.
  int64_t query_rank = 0;  ///< Zero if queries have one projection.
  int64_t key_dim = 0;     ///< Of a head's own key, with its rotated part.
  int64_t value_dim = 0;
  float epsilon = 0;  ///< Of the norms of both latent vectors; zero for the model's.

  static constexpr void fields(auto& list) {
    list.optional("rank", &LatentAttention::rank);
    list.optional("query_rank", &LatentAttention::query_rank);
    list.optional("key_dim", &LatentAttention::key_dim);
    list.optional("value_dim", &LatentAttention::value_dim);
    list.optional("epsilon", &LatentAttention::epsilon);
  }
};

/// What DeepSeek and later models add to a mixture of experts.
struct Mixture {
  int64_t dense_layers = 0;    ///< The first so many have no experts.
  int64_t shared_experts = 0;  ///< That every token goes through.
  bool sigmoid = false;        ///< Whether that makes the scores, or a softmax.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  float scale = 1;                ///< Of the chosen experts' sum.
  int64_t gated_shared_size = 0;  ///< Of Qwen's shared expert, which a sigmoid gate weighs.

  static constexpr void fields(auto& list) {
    list.optional("dense_layers", &Mixture::dense_layers);
    list.optional("shared_experts", &Mixture::shared_experts);
    list.optional("sigmoid", &Mixture::sigmoid);
    list.optional("groups", &Mixture::groups);
    list.optional("chosen_groups", &Mixture::chosen_groups);
    list.optional("scale", &Mixture::scale);
    list.optional("gated_shared_size", &Mixture::gated_shared_size);
  }
};

/// GGUF's numbers for the function that makes a router's scores.
inline constexpr int64_t kSoftmaxGating = 1;
inline constexpr int64_t kSigmoidGating = 2;

/// By DeepSeek's keys.
Mixture read_mixture(const KeyReader& keys);
void write_mixture(const Mixture& mixture, const KeyWriter& keys);

/// Of a hybrid model, in which some layers have a recurrent state in place of attention.
struct Recurrence {
  static constexpr char kRecurrent = 'r';
  static constexpr char kAttention = 'a';

  std::string pattern;  ///< One of those letters for each layer. Empty in other models.
  int64_t taps = 0;     ///< Of the convolution.
  // Of a gated delta net.
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;

  static constexpr void fields(auto& list) {
    list.optional("pattern", &Recurrence::pattern);
    list.optional("taps", &Recurrence::taps);
    list.optional("heads", &Recurrence::heads);
    list.optional("key_heads", &Recurrence::key_heads);
    list.optional("key_dim", &Recurrence::key_dim);
    list.optional("value_dim", &Recurrence::value_dim);
  }
};

/// Numbered as in GGUF.
enum class Pooling : uint8_t { kNone, kMean, kFirst, kLast };

/// A model whose tokens see their whole sequence, and whose result is an embedding of it.
struct Encoder {
  Pooling pooling = Pooling::kNone;  ///< kNone in a decoder.
  bool normalise = false;            ///< Whether the embedding is scaled to a length of 1.
  int64_t token_types = 0;

  static constexpr void fields(auto& list) {
    list.optional("pooling", &Encoder::pooling);
    list.optional("normalise", &Encoder::normalise);
    list.optional("token_types", &Encoder::token_types);
  }
};

struct ModelConfig {
  static constexpr int64_t kMostLayers = 4096;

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

  /// If it is not zero, the last of each so many layers is global: it has no window. The others are
  /// local, and differ in those of the next three that are not zero.
  int64_t global_period = 0;
  float local_rope_base = 0;  ///< Their RoPE then has no scaling.
  int64_t local_head_dim = 0;
  int64_t local_kv_heads = 0;
  float attention_scale = 0;  ///< Zero for the architecture's own.

  int64_t experts = 0;  ///< Zero: no layer is a mixture.
  int64_t chosen_experts = 0;
  int64_t expert_intermediate_size = 0;  ///< Of an expert's feed-forward network.
  bool normalise_routes = true;

  /// The last so many layers attend over the cache of the last layer of their kind before them.
  int64_t shared_kv_layers = 0;
  int64_t shared_intermediate_size = 0;  ///< Of those layers; zero for the usual.
  int64_t layer_embedding_size = 0;      ///< Of the embedding that each layer has for a token.
  float logit_softcap = 0;

  LatentAttention latent;
  Mixture mixture;
  Encoder encoder;
  Recurrence recurrence;

  bool is_encoder() const { return encoder.pooling != Pooling::kNone; }
  bool is_recurrent(int64_t layer) const {
    return !recurrence.pattern.empty() && recurrence.pattern[layer] == Recurrence::kRecurrent;
  }
  bool is_global(int64_t layer) const {
    return global_period == 0 || (layer + 1) % global_period == 0;
  }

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
    list.optional("local_head_dim", &ModelConfig::local_head_dim);
    list.optional("local_kv_heads", &ModelConfig::local_kv_heads);
    list.optional("shared_kv_layers", &ModelConfig::shared_kv_layers);
    list.optional("shared_intermediate_size", &ModelConfig::shared_intermediate_size);
    list.optional("layer_embedding_size", &ModelConfig::layer_embedding_size);
    list.optional("logit_softcap", &ModelConfig::logit_softcap);
    list.optional("latent", &ModelConfig::latent);
    list.optional("mixture", &ModelConfig::mixture);
    list.optional("encoder", &ModelConfig::encoder);
    list.optional("recurrence", &ModelConfig::recurrence);
  }
};

/// A Recurrence::pattern.
template <typename Predicate>
std::string layer_pattern(int64_t layers, const Predicate& has_attention) {
  std::string pattern;
  for (int64_t layer = 0; layer < layers; ++layer) {
    pattern += has_attention(layer) ? Recurrence::kAttention : Recurrence::kRecurrent;
  }
  return pattern;
}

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
