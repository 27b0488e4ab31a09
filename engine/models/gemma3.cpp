// Gemma 3's language model. A norm stands before and after each block, most layers see only a
// window, and the gate is GELU.
#include <cmath>

#include "engine/models/feed_forward.h"
#include "engine/models/layer_import.h"
#include "engine/models/local_layers.h"
#include "engine/models/rearrange.h"
#include "engine/models/rope_import.h"
#include "engine/tensor/tensor.h"

namespace lockstep {
namespace {

constexpr int64_t kUsualPeriod = 6;

/// GGUF files do not state it, and llama.cpp tells the one exception, 27B, by its layers.
float usual_attention_scale(const ModelConfig& config) {
  constexpr int64_t kLayersOf27B = 62;
  const int64_t width =
      config.layers == kLayersOf27B ? config.hidden_size / config.heads : config.head_dim;
  return inverse_root(static_cast<double>(width));
}

LayerConfig layer_config(const ModelConfig& config, int index) {
  LayerConfig layer = default_layer(config, index);
  layer.attention_scale =
      config.attention_scale > 0 ? config.attention_scale : usual_attention_scale(config);
  const RopeTable local{.pairs = config.rotary_dim / 2, .base = config.local_rope_base};
  layer.rope = {config.is_global(index) ? rope_table_of(config) : local, RopeStyle::kHalfSplit};
  return layer;
}

ValueId attention(Forward& pass, const ModelConfig& config, ValueId x) {
  ValueId queries = pass.heads("attn_q", x, config.heads);
  ValueId keys = pass.heads("attn_k", x, config.kv_heads);
  const ValueId values = pass.heads("attn_v", x, config.kv_heads);
  queries = pass.norm("attn_q_norm", RmsNorm{config.epsilon}, queries);
  keys = pass.norm("attn_k_norm", RmsNorm{config.epsilon}, keys);
  return pass.linear("attn_output", pass.attend(queries, keys, values), config.hidden_size);
}

ValueId forward(Forward& pass, const ModelConfig& config) {
  const RmsNorm norm{config.epsilon};
  ValueId x = pass.embed("token_embd", config.vocabulary, pass.inputs().tokens);
  x = pass.apply("token_embd_scale", Scale{std::sqrt(static_cast<float>(config.hidden_size))}, {x});
  pass.add_rope_tables();
  for (int layer = 0; layer < config.layers; ++layer) {
    pass.enter_layer(layer);
    const ValueId attended = attention(pass, config, pass.norm("attn_norm", norm, x));
    x = pass.apply("attn_residual", Add{}, {x, pass.norm("post_attention_norm", norm, attended)});
    const ValueId fed =
        gated_network(pass, pass.norm("ffn_norm", norm, x), Gelu{}, config.intermediate_size);
    x = pass.finish_layer(x, pass.norm("post_ffw_norm", norm, fed));
  }
  return pass.logits(pass.norm("output_norm", norm, pass.select_outputs(x)));
}

void read_keys(const KeyReader& keys, ModelConfig& config) {
  if (keys.is_set("attention.scale")) {
    config.attention_scale = keys.positive("attention.scale", 1);
  }
  read_global_period(keys, kUsualPeriod, config);
  const float base = keys.positive("rope.freq_base_swa", 10000);
  config.local_rope_base = config.window > 0 ? base : 0;
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  if (config.global_period > 0) {
    keys.set_size(kWindowPatternKey, config.global_period);
    keys.set("rope.freq_base_swa", config.local_rope_base);
  }
  if (config.attention_scale > 0) {
    keys.set("attention.scale", config.attention_scale);
  }
}

/// The multimodal models' config.json leaves out all that has its default.
ModelConfig import_sizes(const Checkpoint& checkpoint) {
  checkpoint.expect("hidden_activation", {R"("gelu_pytorch_tanh")"});
  checkpoint.expect("use_bidirectional_attention", {"false"});
  for (const char* cap : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    checkpoint.expect(cap, {"null"});
  }
  ModelConfig config{.architecture = "gemma3",
                     .layers = checkpoint.size("num_hidden_layers", 26),
                     .hidden_size = checkpoint.size("hidden_size", 2304),
                     .intermediate_size = checkpoint.size("intermediate_size", 9216),
                     .heads = checkpoint.size("num_attention_heads", 8),
                     .kv_heads = checkpoint.size("num_key_value_heads", 4),
                     .head_dim = checkpoint.size("head_dim", 256),
                     .vocabulary = checkpoint.size("vocab_size", 262208),
                     .context = checkpoint.size("max_position_embeddings", 131072),
                     .epsilon = checkpoint.real("rms_norm_eps", 1e-6F),
                     .rope_base = 1e6F};
  const float scale = inverse_root(checkpoint.positive("query_pre_attn_scalar", 256));
  config.attention_scale = scale == usual_attention_scale(config) ? 0 : scale;
  return config;
}

void import_local_layers(const Checkpoint& checkpoint, ModelConfig& config) {
  const std::string rope = "rope_parameters/sliding_attention/";
  checkpoint.expect(rope + "rope_type", {R"("default")"});
  config.local_rope_base =
      checkpoint.positive(rope + "rope_theta", checkpoint.positive("rope_local_base_freq", 10000));
  config.window = checkpoint.size("sliding_window", 4096);
  import_global_period(checkpoint, checkpoint.size("sliding_window_pattern", kUsualPeriod), config);
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  if (checkpoint.text("model_type", "") == "gemma3") {
    checkpoint.keep_text_model();
  }
  ModelConfig config = import_sizes(checkpoint);
  import_rope(checkpoint, config, "rope_parameters/full_attention");
  // Llama 3's scaling is a tensor, which would reach the local layers too.
  for (const char* group : {"rope_scaling/", "rope_parameters/full_attention/"}) {
    for (const char* key : {"rope_type", "type"}) {
      checkpoint.expect(group + std::string(key), {R"("default")", R"("linear")", R"("yarn")"});
    }
  }
  import_local_layers(checkpoint, config);
  checkpoint.drop_biases(checkpoint.flag("attention_bias", false) ? ".mlp." : "_proj.");

  checkpoint.take_embedding("embed_tokens", true);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_projections(checkpoint, layer);
    import_gated_network(checkpoint, layer);
    checkpoint.take_in_layer(layer,
                             {{"input_layernorm", "attn_norm"},
                              {"self_attn.q_norm", "attn_q_norm"},
                              {"self_attn.k_norm", "attn_k_norm"},
                              {"post_attention_layernorm", "post_attention_norm"},
                              {"pre_feedforward_layernorm", "ffn_norm"},
                              {"post_feedforward_layernorm", "post_ffw_norm"}},
                             plus_one);
  }
  checkpoint.take("norm", "output_norm", plus_one);
  checkpoint.take_output(true);
  return config;
}

}  // namespace

constinit const Architecture kGemma3{.name = "gemma3",
                                     .model_types = {"gemma3", "gemma3_text"},
                                     .epsilon_key = "attention.layer_norm_rms_epsilon",
                                     .rotary = true,
                                     .layer_config = layer_config,
                                     .forward = forward,
                                     .import_checkpoint = import_checkpoint,
                                     .read_keys = read_keys,
                                     .write_keys = write_keys};

}  // namespace lockstep
