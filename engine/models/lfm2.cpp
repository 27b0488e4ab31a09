// Liquid's LFM2, dense or with experts. Most layers have a gated short convolution, and the others
// attention.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/models/config_keys.h"
#include "engine/models/decoder.h"
#include "engine/models/layer_import.h"
#include "engine/models/rope_import.h"

namespace lockstep {
namespace {

constexpr std::string_view kKvHeadsKey = "attention.head_count_kv";

ValueId short_convolution(Forward& pass, ValueId x) {
  const int64_t width = pass.config().hidden_size;
  const ValueId all = pass.linear("shortconv.in_proj", x, 3 * width);
  const auto third = [&](int64_t index) { return pass.columns(all, index * width, width); };
  x = pass.convolve("shortconv.conv", pass.apply("conv_input", Mul{}, {third(0), third(2)}));
  return pass.linear("shortconv.out_proj", pass.apply("conv_gated", Mul{}, {x, third(1)}), width);
}

/// GGUF's name for the last norm is a mistake that files have kept.
constexpr DecoderStyle kStyle{
    .head_norms = true, .output_norm = "token_embd_norm", .recurrent_mixer = short_convolution};

/// A layer with no KV heads has a convolution.
void read_keys(const KeyReader& keys, ModelConfig& config) {
  const std::optional<std::vector<int32_t>> listed = keys.by_layer(kKvHeadsKey, config.layers);
  const std::vector<int32_t> kv_heads =
      listed ? *listed : std::vector(config.layers, static_cast<int32_t>(keys.size(kKvHeadsKey)));
  config.kv_heads = std::ranges::max(kv_heads);
  if (std::ranges::any_of(kv_heads, [&](int32_t heads) {
        return heads < 0 || (heads != 0 && heads != config.kv_heads);
      })) {
    refuse("{} must be zero or one same number in every layer", keys(kKvHeadsKey));
  }
  config.recurrence = {
      .pattern = layer_pattern(config.layers, [&](int64_t layer) { return kv_heads[layer] > 0; }),
      .taps = keys.size("shortconv.l_cache", {}, CausalConv::kMaxTaps)};
  if (keys.is_set("expert_count")) {
    config.mixture = read_mixture(keys);
  }
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  std::vector<int32_t> kv_heads(config.layers);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    kv_heads[layer] = static_cast<int32_t>(config.is_recurrent(layer) ? 0 : config.kv_heads);
  }
  keys.set(kKvHeadsKey, kv_heads);
  keys.set_size("shortconv.l_cache", config.recurrence.taps);
  if (config.experts > 0) {
    write_mixture(config.mixture, keys);
  }
}

/// A dense model states a width, from which its own is derived as Llama's first was.
int64_t import_dense_width(const Checkpoint& checkpoint, int64_t stated) {
  const int64_t width = checkpoint.size("block_ff_dim", stated);
  const int64_t multiple = checkpoint.size("block_multiple_of", 256);
  const char* key = "block_ffn_dim_multiplier";
  const double factor = checkpoint.exact_real(key, checkpoint.mentions(key) ? 0 : 1);
  if (!checkpoint.flag("block_auto_adjust_ff_dim", true)) {
    return width;
  }
  if (checkpoint.has_value(key) && (factor <= 0 || factor > 1024)) {
    checkpoint.refuse_value(key, "a number above 0 and up to 1,024");
  }
  const int64_t gated = 2 * width / 3;
  return factor == 0
             ? gated
             : round_up(static_cast<int64_t>(factor * static_cast<double>(gated)), multiple);
}

ModelConfig import_config(Checkpoint& checkpoint, bool has_experts) {
  ModelConfig config{.architecture = has_experts ? "lfm2moe" : "lfm2",
                     .intermediate_size = has_experts ? 7168 : 12288,
                     .kv_heads = 8,
                     .context = 128000,
                     .rope_base = 1e6F};
  if (has_experts) {
    config.experts = 32;
    config.chosen_experts = 4;
    config.expert_intermediate_size = 1792;
    config.normalise_routes = checkpoint.flag("norm_topk_prob", true);
    config.mixture = {.dense_layers = checkpoint.count("num_dense_layers", 2),
                      .sigmoid = true,
                      .scale = checkpoint.positive("routed_scaling_factor", 1)};
  }
  import_decoder_sizes(checkpoint, config);
  if (!has_experts) {
    config.intermediate_size = import_dense_width(checkpoint, config.intermediate_size);
  }
  config.epsilon = checkpoint.real("norm_eps", 1e-5F);
  import_rope(checkpoint, config);
  const bool lists_layers = checkpoint.has_value("full_attn_idxs");
  const auto has_attention = [&](int64_t layer) {
    return !lists_layers || checkpoint.lists("full_attn_idxs", std::to_string(layer));
  };
  config.recurrence = {
      .pattern = import_layer_pattern(checkpoint, config.layers, "conv", has_attention),
      .taps = checkpoint.size("conv_L_cache", 3)};
  checkpoint.expect("conv_bias", {"false"});
  checkpoint.expect("block_use_swiglu", {"true"});
  checkpoint.expect("use_pos_enc", {"true"});
  // These repeat other keys, or are for training.
  for (const char* key :
       {"block_dim", "block_mlp_init_scale", "block_norm_eps", "block_out_init_scale",
        "block_use_xavier_init", "conv_dim", "conv_dim_out", "conv_use_xavier_init", "num_heads"}) {
    checkpoint.mentions(key);
  }
  return config;
}

void import_layer(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer) {
  checkpoint.take_in_layer(layer, {{"operator_norm", "attn_norm"}, {"ffn_norm", "ffn_norm"}});
  if (config.is_recurrent(layer)) {
    checkpoint.take_in_layer(layer, {{"conv.conv", "shortconv.conv"}}, convolution_taps);
    checkpoint.take_in_layer(
        layer, {{"conv.in_proj", "shortconv.in_proj"}, {"conv.out_proj", "shortconv.out_proj"}});
  } else {
    checkpoint.take_in_layer(layer, {{"self_attn.q_proj", "attn_q"},
                                     {"self_attn.k_proj", "attn_k"},
                                     {"self_attn.v_proj", "attn_v"},
                                     {"self_attn.out_proj", "attn_output"},
                                     {"self_attn.q_layernorm", "attn_q_norm"},
                                     {"self_attn.k_layernorm", "attn_k_norm"}});
  }
  if (config.experts == 0 || layer < config.mixture.dense_layers) {
    checkpoint.take_in_layer(layer, {{"feed_forward.w1", "ffn_gate"},
                                     {"feed_forward.w3", "ffn_up"},
                                     {"feed_forward.w2", "ffn_down"}});
    return;
  }
  checkpoint.take_in_layer(layer, {{"feed_forward.gate", "ffn_gate_inp"}});
  if (checkpoint.flag("use_expert_bias", true)) {
    checkpoint.add(fmt::format("blk.{}.exp_probs_b.bias", layer),
                   checkpoint.extract(fmt::format("layers.{}.feed_forward.expert_bias", layer)));
  }
  import_experts(checkpoint, config, layer, "feed_forward.");
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  if (checkpoint.text("model_type", "") == "lfm2_vl") {
    checkpoint.keep_text_model();
  }
  ModelConfig config = import_config(checkpoint, checkpoint.text("model_type", "") == "lfm2_moe");
  const bool is_tied = checkpoint.flag("tie_embedding", true);
  if (checkpoint.mentions("tie_embedding")) {
    checkpoint.expect("tie_word_embeddings", {is_tied ? "true" : "false"});
  }
  checkpoint.take_embedding("embed_tokens", is_tied);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_layer(checkpoint, config, layer);
  }
  checkpoint.take("embedding_norm", kStyle.output_norm);
  checkpoint.take_output(is_tied);
  return config;
}

constexpr Architecture architecture(std::string_view name,
                                    std::array<std::string_view, 5> model_types) noexcept {
  return {.name = name,
          .model_types = model_types,
          .epsilon_key = "attention.layer_norm_rms_epsilon",
          .rotary = true,
          .layer_config = decoder_layer<kStyle>,
          .forward = decoder_forward<kStyle>,
          .import_checkpoint = import_checkpoint,
          .read_keys = read_keys,
          .write_keys = write_keys};
}

}  // namespace

constinit const Architecture kLfm2 = architecture("lfm2", {"lfm2", "lfm2_vl"});
constinit const Architecture kLfm2Moe = architecture("lfm2moe", {"lfm2_moe"});

}  // namespace lockstep
