#include "engine/models/config.h"

#include <algorithm>
#include <array>

#include "engine/base/fields.h"
#include "engine/base/strings.h"
#include "engine/formats/model_source.h"
#include "engine/models/architecture.h"
#include "engine/models/config_keys.h"
#include "engine/ops/route.h"

namespace lockstep {
namespace {

/// In the order of RopeScaling::Kind.
constexpr std::array<std::string_view, 3> kScalingNames = {"none", "linear", "yarn"};

/// A factor with no type is linear, as in the files from before there were types.
void read_scaling(const KeyReader& keys, int64_t context, RopeScaling& scaling) {
  const std::string name = keys.text("rope.scaling.type", "linear");
  const auto* const found = std::ranges::find(kScalingNames, name);
  if (found == kScalingNames.end()) {
    refuse_unknown("RoPE scaling", name, {kScalingNames.begin(), kScalingNames.end()});
  }
  scaling.kind = static_cast<RopeScaling::Kind>(found - kScalingNames.begin());
  scaling.attention_factor = keys.positive("rope.scaling.attn_factor", 1);
  for (const char* key : {"rope.scale_linear", "rope.scaling.factor"}) {
    scaling.factor = keys.is_set(key) ? keys.positive(key, 1) : scaling.factor;
  }
  if (scaling.kind == RopeScaling::Kind::kYarn) {
    scaling.original_context = keys.size("rope.scaling.original_context_length", context);
    scaling.beta_fast = keys.positive("rope.scaling.yarn_beta_fast", scaling.beta_fast);
    scaling.beta_slow = keys.positive("rope.scaling.yarn_beta_slow", scaling.beta_slow);
    scaling.truncate = keys.flag("rope.scaling.yarn_truncate", true);
  } else if (scaling.factor == 1) {
    scaling.kind = RopeScaling::Kind::kNone;
  }
}

void write_scaling(const RopeScaling& scaling, const KeyWriter& keys) {
  if (scaling.attention_factor != 1) {
    keys.set("rope.scaling.attn_factor", scaling.attention_factor);
  }
  if (scaling.kind != RopeScaling::Kind::kNone) {
    keys.set("rope.scaling.type", std::string(kScalingNames.at(static_cast<size_t>(scaling.kind))));
    keys.set("rope.scaling.factor", scaling.factor);
  }
  if (scaling.kind == RopeScaling::Kind::kYarn) {
    keys.set_size("rope.scaling.original_context_length", scaling.original_context);
    keys.set("rope.scaling.yarn_beta_fast", scaling.beta_fast);
    keys.set("rope.scaling.yarn_beta_slow", scaling.beta_slow);
  }
  if (!scaling.truncate) {
    keys.set("rope.scaling.yarn_truncate", false);
  }
}

void read_feed_forward(const KeyReader& keys, ModelConfig& config) {
  config.experts = keys.count("expert_count", Route::kMaxExperts);
  if (config.experts > 0) {
    config.chosen_experts = keys.size("expert_used_count", {}, config.experts);
    const bool own_width = keys.is_set("expert_feed_forward_length");
    config.expert_intermediate_size =
        keys.size(own_width ? "expert_feed_forward_length" : "feed_forward_length");
    config.normalise_routes = keys.flag("expert_weights_norm", config.normalise_routes);
  }
  if (config.intermediate_size == 0) {
    const bool all_mixed = config.experts > 0 && !keys.is_set("feed_forward_length");
    config.intermediate_size =
        all_mixed ? config.expert_intermediate_size : keys.size("feed_forward_length");
  }
}

void read_heads(const KeyReader& keys, ModelConfig& config) {
  config.heads = keys.size("attention.head_count");
  if (config.kv_heads == 0) {
    config.kv_heads = keys.size("attention.head_count_kv", config.heads);
  }
  config.head_dim = keys.size("attention.key_length", config.hidden_size / config.heads);
  if (!keys.was_read("attention.value_length") &&
      keys.size("attention.value_length", config.head_dim) != config.head_dim) {
    refuse("{} must be that of the keys, {}", keys("attention.value_length"), config.head_dim);
  }
}

void read_rope(const KeyReader& keys, ModelConfig& config) {
  config.rotary_dim = keys.size("rope.dimension_count", config.head_dim, config.head_dim);
  if (config.rotary_dim % 2 != 0) {
    refuse("{} must be even, but is {}", keys("rope.dimension_count"), config.rotary_dim);
  }
  config.rope_base = keys.positive("rope.freq_base", config.rope_base);
  read_scaling(keys, config.context, config.rope_scaling);
}

void check_hybrid(const KeyReader& keys, const ModelConfig& config) {
  if (config.recurrence.pattern.find(Recurrence::kAttention) == std::string::npos) {
    refuse("none of its layers has attention, and a hybrid model needs one that does");
  }
  keys.expect("attention.sliding_window", 0);
}

int64_t rows_of(const ModelSource& source, const std::string& tensor) {
  const auto found = source.tensors.find(tensor);
  if (found == source.tensors.end()) {
    refuse("tensor {} is missing", tensor);
  }
  return found->second.type.shape[0];
}

}  // namespace

Mixture read_mixture(const KeyReader& keys) {
  Mixture mixture{
      .dense_layers = keys.count("leading_dense_block_count"),
      .shared_experts = keys.count("expert_shared_count"),
      .sigmoid = keys.count("expert_gating_func", kSigmoidGating) == kSigmoidGating,
      .groups = std::max<int64_t>(keys.count("expert_group_count", Route::kMaxGroups), 1),
      .scale = keys.is_set("expert_weights_scale") ? keys.positive("expert_weights_scale", 1) : 1};
  if (mixture.groups > 1) {
    mixture.chosen_groups = keys.size("expert_group_used_count", {}, mixture.groups);
  }
  return mixture;
}

void write_mixture(const Mixture& mixture, const KeyWriter& keys) {
  keys.set_size("leading_dense_block_count", mixture.dense_layers);
  keys.set_size("expert_shared_count", mixture.shared_experts);
  keys.set_size("expert_gating_func", mixture.sigmoid ? kSigmoidGating : kSoftmaxGating);
  keys.set_size("expert_group_count", mixture.groups);
  keys.set_size("expert_group_used_count", mixture.chosen_groups);
  keys.set("expert_weights_scale", mixture.scale);
}

ModelConfig read_config(const ModelSource& source) {
  const std::optional<std::string> name = source.metadata.text("general.architecture");
  if (!name) {
    refuse("general.architecture is missing");
  }
  const Architecture& architecture = find_architecture(*name);
  const KeyReader keys(source.metadata, architecture.name);

  ModelConfig config{.architecture = *name};
  config.layers = keys.size("block_count", {}, ModelConfig::kMostLayers);
  config.hidden_size = keys.size("embedding_length");
  config.window = keys.count("attention.sliding_window");
  if (architecture.read_keys != nullptr) {
    architecture.read_keys(keys, config);
  }
  if (!config.recurrence.pattern.empty()) {
    check_hybrid(keys, config);
  }
  read_feed_forward(keys, config);
  read_heads(keys, config);
  config.vocabulary = rows_of(source, "token_embd.weight");
  if (config.is_encoder()) {
    config.encoder.token_types = rows_of(source, "token_types.weight");
  }
  config.context = keys.size("context_length");
  config.epsilon = keys.real(architecture.epsilon_key, config.epsilon);
  if (architecture.rotary) {
    read_rope(keys, config);
  }
  keys.refuse_unread();
  return config;
}

std::string added_fields_text(const ModelConfig& config) {
  // Each hash has a fixed text for the fields of format 1, which a new required field would miss.
  static_assert(count_required_fields<ModelConfig>() == 18, "a new field must be optional");
  static_assert(count_required_fields<RopeScaling>() == 6, "a new field must be optional");
  return optional_fields_text(config);
}

void write_config(const ModelConfig& config, Metadata& metadata) {
  const Architecture& architecture = find_architecture(config.architecture);
  const KeyWriter keys(metadata, architecture.name);
  metadata.set("general.architecture", config.architecture);
  keys.set_size("block_count", config.layers);
  keys.set_size("embedding_length", config.hidden_size);
  keys.set_size("feed_forward_length", config.intermediate_size);
  keys.set_size("attention.head_count", config.heads);
  keys.set_size("attention.head_count_kv", config.kv_heads);
  keys.set_size("attention.key_length", config.head_dim);
  keys.set_size("attention.value_length", config.head_dim);
  keys.set_size("vocab_size", config.vocabulary);
  keys.set_size("context_length", config.context);
  keys.set(architecture.epsilon_key, config.epsilon);
  if (architecture.rotary) {
    keys.set_size("rope.dimension_count", config.rotary_dim);
    keys.set("rope.freq_base", config.rope_base);
    write_scaling(config.rope_scaling, keys);
  }
  if (config.window > 0) {
    keys.set_size("attention.sliding_window", config.window);
  }
  if (config.experts > 0) {
    keys.set_size("expert_count", config.experts);
    keys.set_size("expert_used_count", config.chosen_experts);
    keys.set_size("expert_feed_forward_length", config.expert_intermediate_size);
    keys.set("expert_weights_norm", config.normalise_routes);
  }
  if (config.is_encoder()) {
    metadata.set("tokenizer.ggml.token_type_count",
                 static_cast<uint32_t>(config.encoder.token_types));
  }
  if (architecture.write_keys != nullptr) {
    architecture.write_keys(config, keys);
  }
}

}  // namespace lockstep
