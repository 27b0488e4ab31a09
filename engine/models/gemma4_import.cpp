// Gemma 4's keys in GGUF, and its keys and tensors in a Hugging Face folder.
#include <algorithm>

#include "engine/base/strings.h"
#include "engine/models/gemma4.h"
#include "engine/models/layer_import.h"
#include "engine/models/local_layers.h"

namespace lockstep::gemma4 {
namespace {

constexpr int64_t kUsualPeriod = 6;
constexpr std::string_view kSharedLayersKey = "attention.shared_kv_layers";

std::vector<int32_t> intermediate_sizes(const ModelConfig& config) {
  std::vector<int32_t> sizes(first_shared_layer(config),
                             static_cast<int32_t>(config.intermediate_size));
  sizes.resize(config.layers, static_cast<int32_t>(config.shared_intermediate_size > 0
                                                       ? config.shared_intermediate_size
                                                       : config.intermediate_size));
  return sizes;
}

/// Whether the layers come in whole periods, and one of each kind has a cache for others to share.
bool has_usual_layers(const ModelConfig& config) {
  return config.global_period > 1 && config.layers % config.global_period == 0 &&
         first_shared_layer(config) >= config.global_period;
}

void read_sizes_by_layer(const KeyReader& keys, ModelConfig& config) {
  const auto refuse_unless = [&](bool fits, const char* key) {
    if (!fits) {
      refuse("{}: layers of one kind must have one positive size", keys(key));
    }
  };
  if (const auto heads = keys.by_layer("attention.head_count_kv", config.layers)) {
    config.kv_heads = heads->back();
    config.local_kv_heads = heads->front() == heads->back() ? 0 : heads->front();
    refuse_unless(*heads == by_layer_kind(config, heads->front(), heads->back()) &&
                      std::ranges::min(*heads) > 0,
                  "attention.head_count_kv");
  }
  if (const auto sizes = keys.by_layer("feed_forward_length", config.layers)) {
    config.intermediate_size = sizes->front();
    config.shared_intermediate_size = sizes->front() == sizes->back() ? 0 : sizes->back();
    refuse_unless(*sizes == intermediate_sizes(config) && std::ranges::min(*sizes) > 0,
                  "feed_forward_length");
  }
}

/// Transformers writes the global layers' sizes layer by layer, and reads two plain keys too.
void import_global_sizes(const Checkpoint& checkpoint, ModelConfig& config) {
  const int64_t local_heads = config.kv_heads;
  config.head_dim = checkpoint.size("global_head_dim", 512);
  const int64_t global_heads = checkpoint.size("num_global_key_value_heads", local_heads);
  config.kv_heads = checkpoint.flag("attention_k_eq_v", false) ? global_heads : local_heads;
  const std::vector<std::string> listed = checkpoint.members("per_layer_config");
  bool fits = listed.empty() || std::ssize(listed) == config.layers / config.global_period;
  for (const std::string& layer : listed) {
    const std::string group = "per_layer_config/" + layer;
    const std::pair sizes(checkpoint.size(group + "/head_dim", config.local_head_dim),
                          checkpoint.size(group + "/num_key_value_heads", local_heads));
    const auto is_size = [](const std::string& key) {
      return key == "head_dim" || key == "num_key_value_heads";
    };
    fits = fits && config.is_global(parse_integer(layer).value_or(0)) &&
           std::ranges::all_of(checkpoint.members(group), is_size) &&
           (layer == listed.front() || sizes == std::pair(config.head_dim, config.kv_heads));
    std::tie(config.head_dim, config.kv_heads) = sizes;
  }
  if (!fits) {
    checkpoint.refuse_value(
        "per_layer_config",
        "the same head_dim and num_key_value_heads for each full_attention layer");
  }
  config.local_kv_heads = local_heads == config.kv_heads ? 0 : local_heads;
}

void import_rope(Checkpoint& checkpoint, ModelConfig& config) {
  const std::string local = "rope_parameters/sliding_attention/";
  const std::string global = "rope_parameters/full_attention/";
  checkpoint.expect("rope_scaling", {"{}"});
  checkpoint.expect(local + "rope_type", {R"("default")"});
  checkpoint.expect(global + "rope_type", {R"("proportional")"});
  checkpoint.expect(global + "factor", {"1", "1.0"});
  const bool is_stated = checkpoint.has_value("rope_parameters");
  const auto base = [&](const std::string& group, float usual) {
    return is_stated ? checkpoint.positive(group + "rope_theta") : usual;
  };
  config.local_rope_base = base(local, 10000);
  config.rope_base = base(global, 1e6F);
  config.rotary_dim = config.head_dim;
  const double share = std::clamp(
      checkpoint.exact_real(global + "partial_rotary_factor", is_stated ? 1 : 0.25), 0.0, 1.0);
  const auto rotated = static_cast<int64_t>(share * static_cast<double>(config.head_dim)) / 2;
  checkpoint.add("rope_freqs.weight", stopping_divisors(config.head_dim / 2, rotated));
}

ModelConfig import_sizes(const Checkpoint& checkpoint) {
  checkpoint.expect("hidden_activation", {R"("gelu_pytorch_tanh")"});
  checkpoint.expect("use_bidirectional_attention", {R"("vision")"});  // Of images, and not of text.
  ModelConfig config{.architecture = "gemma4",
                     .layers = checkpoint.size("num_hidden_layers", 30),
                     .hidden_size = checkpoint.size("hidden_size", 2304),
                     .intermediate_size = checkpoint.size("intermediate_size", 9216),
                     .heads = checkpoint.size("num_attention_heads", 8),
                     .kv_heads = checkpoint.size("num_key_value_heads", 4),
                     .vocabulary = checkpoint.size("vocab_size", 262144),
                     .context = checkpoint.size("max_position_embeddings", 131072),
                     .epsilon = checkpoint.real("rms_norm_eps", 1e-6F),
                     .window = checkpoint.size("sliding_window", 512),
                     .local_head_dim = checkpoint.size("head_dim", 256),
                     .shared_kv_layers = checkpoint.count("num_kv_shared_layers", 0),
                     .layer_embedding_size = checkpoint.count("hidden_size_per_layer_input", 256),
                     .logit_softcap = checkpoint.real("final_logit_softcapping", 0)};
  checkpoint.size("vocab_size_per_layer_input", 1);  // The table shows it.
  if (checkpoint.flag("use_double_wide_mlp", false) && config.shared_kv_layers > 0) {
    config.shared_intermediate_size = 2 * config.intermediate_size;
  }
  if (checkpoint.flag("enable_moe_block", false)) {
    config.experts = checkpoint.size("num_experts");
    config.chosen_experts = checkpoint.size("top_k_experts");
    config.expert_intermediate_size = checkpoint.size("moe_intermediate_size");
  }
  import_global_period(checkpoint, kUsualPeriod, config);
  if (!has_usual_layers(config)) {
    checkpoint.refuse_value("layer_types",
                            "whole periods of sliding_attention and then one full_attention, of "
                            "which the first shares no cache");
  }
  import_global_sizes(checkpoint, config);
  return config;
}

void import_attention(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer) {
  checkpoint.take_in_layer(layer, {{"input_layernorm", "attn_norm"},
                                   {"self_attn.q_proj", "attn_q"},
                                   {"self_attn.q_norm", "attn_q_norm"},
                                   {"self_attn.o_proj", "attn_output"},
                                   {"post_attention_layernorm", "post_attention_norm"}});
  if (layer >= first_shared_layer(config)) {
    for (const char* unused : {"k_proj", "k_norm", "v_proj"}) {
      checkpoint.forget(fmt::format("layers.{}.self_attn.{}.", layer, unused));
    }
    return;
  }
  checkpoint.take_in_layer(layer,
                           {{"self_attn.k_proj", "attn_k"}, {"self_attn.k_norm", "attn_k_norm"}});
  if (!config.is_global(layer) || !checkpoint.flag("attention_k_eq_v", false)) {
    checkpoint.take_in_layer(layer, {{"self_attn.v_proj", "attn_v"}});
  }
}

void import_layer(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer) {
  const auto take_whole = [&](const char* from, const char* to) {
    checkpoint.add(fmt::format("blk.{}.{}", layer, to),
                   checkpoint.extract(fmt::format("layers.{}.{}", layer, from)));
  };
  import_attention(checkpoint, config, layer);
  import_gated_network(checkpoint, layer);
  checkpoint.take_in_layer(layer, {{"pre_feedforward_layernorm", "ffn_norm"},
                                   {"post_feedforward_layernorm", "post_ffw_norm"}});
  take_whole("layer_scalar", "layer_output_scale.weight");
  if (config.layer_embedding_size > 0) {
    checkpoint.take_in_layer(layer, {{"per_layer_input_gate", "inp_gate"},
                                     {"per_layer_projection", "proj"},
                                     {"post_per_layer_input_norm", "post_norm"}});
  }
  if (config.experts > 0) {
    import_experts(checkpoint, config, layer, "");
    checkpoint.take_in_layer(layer, {{"router.proj", "ffn_gate_inp"},
                                     {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                                     {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                                     {"post_feedforward_layernorm_2", "post_ffw_norm_2"}});
    take_whole("router.scale", "ffn_gate_inp.scale");
    take_whole("router.per_expert_scale", "ffn_down_exps.scale");
  }
}

}  // namespace

void read_keys(const KeyReader& keys, ModelConfig& config) {
  read_global_period(keys, kUsualPeriod, config);
  config.shared_kv_layers = keys.count(kSharedLayersKey, config.layers);
  if (!has_usual_layers(config)) {
    refuse(
        "{}: expected whole periods of layers with a window and then one without, of which the "
        "first shares no cache",
        keys(kWindowPatternKey));
  }
  read_sizes_by_layer(keys, config);
  config.local_rope_base = keys.positive("rope.freq_base_swa", 10000);
  config.local_head_dim = keys.size("attention.key_length_swa");
  keys.expect("attention.value_length_swa", config.local_head_dim);
  keys.expect("rope.dimension_count_swa", config.local_head_dim);
  config.layer_embedding_size = keys.count("embedding_length_per_layer_input", 1 << 16);
  config.logit_softcap = keys.real("final_logit_softcapping", 0);
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  keys.set(kWindowPatternKey, by_layer_kind(config, 1, 0));
  keys.set_size(kSharedLayersKey, config.shared_kv_layers);
  if (config.local_kv_heads > 0) {
    keys.set("attention.head_count_kv",
             by_layer_kind(config, config.local_kv_heads, config.kv_heads));
  }
  if (config.shared_intermediate_size > 0) {
    keys.set("feed_forward_length", intermediate_sizes(config));
  }
  keys.set("rope.freq_base_swa", config.local_rope_base);
  for (const char* key :
       {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
    keys.set_size(key, config.local_head_dim);
  }
  keys.set_size("embedding_length_per_layer_input", config.layer_embedding_size);
  keys.set("final_logit_softcapping", config.logit_softcap);
}

/// Some files have keys and values for the layers that share a cache, which no engine reads.
void tidy_gguf(ModelSource& source) {
  const KeyReader keys(source.metadata, "gemma4");
  const int64_t layers = keys.size("block_count", {}, ModelConfig::kMostLayers);
  for (int64_t layer = layers - keys.count(kSharedLayersKey, layers); layer < layers; ++layer) {
    for (const char* unused : {"attn_k", "attn_k_norm", "attn_v"}) {
      source.tensors.erase(fmt::format("blk.{}.{}.weight", layer, unused));
    }
  }
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  if (checkpoint.text("model_type", "") == "gemma4") {
    checkpoint.keep_text_model();
  }
  ModelConfig config = import_sizes(checkpoint);
  import_rope(checkpoint, config);
  checkpoint.drop_biases(checkpoint.flag("attention_bias", false) ? ".mlp." : "_proj.");
  checkpoint.take_embedding("embed_tokens", true);
  if (config.layer_embedding_size > 0) {
    checkpoint.take("embed_tokens_per_layer", "per_layer_token_embd");
    checkpoint.take("per_layer_model_projection", "per_layer_model_proj");
    checkpoint.take("per_layer_projection_norm", "per_layer_proj_norm");
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_layer(checkpoint, config, layer);
  }
  checkpoint.take("norm", "output_norm");
  checkpoint.take_output(true);
  return config;
}

}  // namespace lockstep::gemma4
