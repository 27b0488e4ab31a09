#include "engine/models/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "engine/base/fields.h"
#include "engine/base/strings.h"
#include "engine/formats/model_source.h"
#include "engine/models/architecture.h"
#include "engine/ops/route.h"

namespace lockstep {
namespace {

constexpr int64_t kMostLayers = 4096;
constexpr int64_t kLargestSize = int64_t{1} << 30;

/// A key for something that we lack, with the value at which it does nothing.
struct NeutralKey {
  std::string_view name;
  float value = 0;
  float unset = 0;  ///< What writers give for a setting that the model does not have.
};

constexpr std::array<NeutralKey, 16> kNeutralKeys = {{{"attention.clamp_kqv"},
                                                      {"attention.max_alibi_bias"},
                                                      {"attn_logit_softcapping"},
                                                      {"embedding_scale", 1},
                                                      {"expert_gating_func", 1},
                                                      {"expert_group_count", 1},
                                                      {"expert_shared_count"},
                                                      {"expert_weights_scale", 1},
                                                      {"final_logit_softcapping"},
                                                      {"logit_scale", 1},
                                                      {"nextn_predict_layers"},
                                                      {"residual_scale", 1},
                                                      {"rope.scaling.alpha"},
                                                      {"rope.scaling.yarn_attn_factor", 1},
                                                      {"rope.scaling.yarn_ext_factor", 1, -1},
                                                      {"rope.scaling.yarn_log_multiplier"}}};

/// The starts of keys that repeat what the tensors show, or that matter only where we read them.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>(
    {"vocab_size", "pooling_type", "classifier.", "tensor_data_layout", "expert_used_count",
     "expert_group_used_count", "expert_feed_forward_length", "expert_shared_feed_forward_length",
     "expert_weights_norm", "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon",
     "rope.scaling.finetuned", "rope.scaling.original_context_length", "rope.scaling.yarn_beta_"});

/// The keys under an architecture's name.
class Keys {
 public:
  Keys(const Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(architecture) {}

  std::string operator()(std::string_view key) const {
    return *asked_.insert(fmt::format("{}.{}", prefix_, key)).first;
  }

  int64_t size(std::string_view key, std::optional<int64_t> fallback = {},
               int64_t largest = kLargestSize) const {
    const std::optional<int64_t> stored = metadata_.integer((*this)(key));
    if (!stored && !fallback) {
      refuse("{} is missing", (*this)(key));
    }
    const int64_t value = stored ? *stored : fallback.value_or(0);
    if (value < 1 || value > largest) {
      refuse("{} must be between 1 and {}, but is {}", (*this)(key), with_commas(largest),
             with_commas(value));
    }
    return value;
  }

  float real(std::string_view key, float fallback) const {
    return static_cast<float>(metadata_.real((*this)(key)).value_or(fallback));
  }

  /// A finite number above zero.
  float positive(std::string_view key, float fallback) const {
    const float value = real(key, fallback);
    if (!std::isfinite(value) || value <= 0) {
      refuse("{} must be a positive number, but is {}", (*this)(key), value);
    }
    return value;
  }

  /// Writers give zero for what a model does not have.
  bool is_set(std::string_view key) const { return real(key, 0) != 0; }

  /// Refuses what would otherwise be run as if it were absent, and silently give other numbers.
  void refuse_unsupported() const {
    for (const NeutralKey& key : kNeutralKeys) {
      const float value = real(key.name, key.value);
      if (value != key.value && value != key.unset) {
        refuse("{} is {}, and only {} is supported", (*this)(key.name), value, key.value);
      }
    }
    if (!metadata_.flag((*this)("attention.causal")).value_or(true)) {
      refuse("{} is false, and only causal attention is supported", (*this)("attention.causal"));
    }
    if (!metadata_.flag((*this)("rope.scaling.yarn_truncate")).value_or(true)) {
      refuse("{} is false, and only true is supported", (*this)("rope.scaling.yarn_truncate"));
    }
  }

  /// Any key under the architecture's name may change the numbers, unless it is known not to.
  void refuse_unread() const {
    for (const auto& [key, value] : metadata_.entries()) {
      const auto is_harmless = [&, &name = key](std::string_view start) {
        return name.starts_with(fmt::format("{}.{}", prefix_, start));
      };
      const bool is_own = key.starts_with(prefix_ + ".") && !asked_.contains(key) &&
                          std::ranges::none_of(kHarmlessKeys, is_harmless);
      if (is_own || key.starts_with("prism.hadamard.")) {
        refuse("the key {} is not supported, and could change the model's results", printable(key));
      }
    }
  }

 private:
  const Metadata& metadata_;
  std::string prefix_;
  mutable std::set<std::string> asked_;
};

/// In the order of RopeScaling::Kind.
constexpr std::array<std::string_view, 3> kScalingNames = {"none", "linear", "yarn"};

/// A factor with no type is linear, as in the files from before there were types.
RopeScaling read_scaling(const Metadata& metadata, const Keys& keys, int64_t context) {
  const std::string name = metadata.text(keys("rope.scaling.type")).value_or("linear");
  const auto* const found = std::ranges::find(kScalingNames, name);
  if (found == kScalingNames.end()) {
    refuse_unknown("RoPE scaling", name, {kScalingNames.begin(), kScalingNames.end()});
  }
  RopeScaling scaling{.kind = static_cast<RopeScaling::Kind>(found - kScalingNames.begin()),
                      .attention_factor = keys.positive("rope.scaling.attn_factor", 1)};
  for (const char* key : {"rope.scale_linear", "rope.scaling.factor"}) {
    scaling.factor = keys.is_set(key) ? keys.positive(key, 1) : scaling.factor;
  }
  if (scaling.kind == RopeScaling::Kind::kYarn) {
    scaling.original_context = keys.size("rope.scaling.original_context_length", context);
    scaling.beta_fast = keys.positive("rope.scaling.yarn_beta_fast", scaling.beta_fast);
    scaling.beta_slow = keys.positive("rope.scaling.yarn_beta_slow", scaling.beta_slow);
  } else if (scaling.factor == 1) {
    scaling.kind = RopeScaling::Kind::kNone;
  }
  return scaling;
}

void write_scaling(const RopeScaling& scaling, const Keys& keys, Metadata& metadata) {
  if (scaling.attention_factor != 1) {
    metadata.set(keys("rope.scaling.attn_factor"), scaling.attention_factor);
  }
  if (scaling.kind != RopeScaling::Kind::kNone) {
    metadata.set(keys("rope.scaling.type"),
                 std::string(kScalingNames.at(static_cast<size_t>(scaling.kind))));
    metadata.set(keys("rope.scaling.factor"), scaling.factor);
  }
  if (scaling.kind == RopeScaling::Kind::kYarn) {
    metadata.set(keys("rope.scaling.original_context_length"),
                 static_cast<uint32_t>(scaling.original_context));
    metadata.set(keys("rope.scaling.yarn_beta_fast"), scaling.beta_fast);
    metadata.set(keys("rope.scaling.yarn_beta_slow"), scaling.beta_slow);
  }
}

void read_experts(const Metadata& metadata, const Keys& keys, ModelConfig& config) {
  config.experts = keys.size("expert_count", {}, Route::kMaxExperts);
  config.chosen_experts = keys.size("expert_used_count", {}, config.experts);
  const bool own_width = keys.is_set("expert_feed_forward_length");
  config.expert_intermediate_size =
      keys.size(own_width ? "expert_feed_forward_length" : "feed_forward_length");
  config.normalise_routes = metadata.flag(keys("expert_weights_norm")).value_or(true);
}

void read_layer_kinds(const Keys& keys, const Architecture& architecture, ModelConfig& config) {
  constexpr float kUsualBase = 10000;
  if (keys.is_set("attention.scale")) {
    if (architecture.global_period == 0) {
      refuse("{} is {}, and only 0 is supported", keys("attention.scale"),
             keys.real("attention.scale", 0));
    }
    config.attention_scale = keys.positive("attention.scale", 1);
  }
  if (architecture.global_period > 0) {
    const int64_t period =
        keys.size("attention.sliding_window_pattern", architecture.global_period);
    const float base = keys.positive("rope.freq_base_swa", kUsualBase);
    if (config.window > 0) {
      config.global_period = period;
      config.local_rope_base = base;
    }
  }
}

int64_t embedding_rows(const ModelSource& source) {
  const auto embedding = source.tensors.find("token_embd.weight");
  if (embedding == source.tensors.end()) {
    refuse("tensor token_embd.weight is missing");
  }
  return embedding->second.type.shape[0];
}

}  // namespace

ModelConfig read_config(const ModelSource& source) {
  const std::optional<std::string> name = source.metadata.text("general.architecture");
  if (!name) {
    refuse("general.architecture is missing");
  }
  const Architecture& architecture = find_architecture(*name);
  const Keys keys(source.metadata, architecture.name);
  keys.refuse_unsupported();

  ModelConfig config{.architecture = *name};
  config.layers = keys.size("block_count", {}, kMostLayers);
  config.hidden_size = keys.size("embedding_length");
  if (keys.is_set("expert_count")) {
    read_experts(source.metadata, keys, config);
  }
  const bool all_mixed = config.experts > 0 && !keys.is_set("feed_forward_length");
  config.intermediate_size =
      all_mixed ? config.expert_intermediate_size : keys.size("feed_forward_length");
  config.heads = keys.size("attention.head_count");
  config.kv_heads = keys.size("attention.head_count_kv", config.heads);
  config.head_dim = keys.size("attention.key_length", config.hidden_size / config.heads);
  if (keys.size("attention.value_length", config.head_dim) != config.head_dim) {
    refuse("{} must be that of the keys, {}", keys("attention.value_length"), config.head_dim);
  }
  config.vocabulary = embedding_rows(source);
  config.context = keys.size("context_length");
  config.epsilon = keys.real(architecture.epsilon_key, config.epsilon);
  if (architecture.rotary) {
    config.rotary_dim = keys.size("rope.dimension_count", config.head_dim, config.head_dim);
    config.rope_base = keys.positive("rope.freq_base", config.rope_base);
    config.rope_scaling = read_scaling(source.metadata, keys, config.context);
  }
  if (keys.is_set("attention.sliding_window")) {
    config.window = keys.size("attention.sliding_window");
  }
  read_layer_kinds(keys, architecture, config);
  if (config.rotary_dim % 2 != 0) {
    refuse("{} must be even, but is {}", keys("rope.dimension_count"), config.rotary_dim);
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
  const Keys keys(metadata, architecture.name);
  const auto set_size = [&](std::string_view key, int64_t value) {
    metadata.set(keys(key), static_cast<uint32_t>(value));
  };
  metadata.set("general.architecture", config.architecture);
  set_size("block_count", config.layers);
  set_size("embedding_length", config.hidden_size);
  set_size("feed_forward_length", config.intermediate_size);
  set_size("attention.head_count", config.heads);
  set_size("attention.head_count_kv", config.kv_heads);
  set_size("attention.key_length", config.head_dim);
  set_size("attention.value_length", config.head_dim);
  set_size("vocab_size", config.vocabulary);
  set_size("context_length", config.context);
  metadata.set(keys(architecture.epsilon_key), config.epsilon);
  if (architecture.rotary) {
    set_size("rope.dimension_count", config.rotary_dim);
    metadata.set(keys("rope.freq_base"), config.rope_base);
    write_scaling(config.rope_scaling, keys, metadata);
  }
  if (config.window > 0) {
    set_size("attention.sliding_window", config.window);
  }
  if (config.global_period > 0) {
    set_size("attention.sliding_window_pattern", config.global_period);
    metadata.set(keys("rope.freq_base_swa"), config.local_rope_base);
  }
  if (config.attention_scale > 0) {
    metadata.set(keys("attention.scale"), config.attention_scale);
  }
  if (config.experts > 0) {
    set_size("expert_count", config.experts);
    set_size("expert_used_count", config.chosen_experts);
    set_size("expert_feed_forward_length", config.expert_intermediate_size);
    metadata.set(keys("expert_weights_norm"), config.normalise_routes);
  }
}

}  // namespace lockstep
