// DeepSeek's keys in GGUF, and its keys and tensors in a Hugging Face folder.
#include <algorithm>

#include "engine/base/strings.h"
#include "engine/models/deepseek.h"
#include "engine/models/layer_import.h"
#include "engine/models/rearrange.h"
#include "engine/models/rope_import.h"
#include "engine/models/usual_tensors.h"

namespace lockstep::deepseek {
namespace {

constexpr std::string_view kName = "deepseek2";

/// Of the matrix that makes every head's key and value from the latent vector: attn_k_b and
/// attn_v_b. The first is transposed, which blocks cannot be, so a quantised one becomes F32.
std::array<TensorSource, 2> split_by_head(const TensorSource& both, int64_t heads,
                                          int64_t value_dim) {
  const Shape& shape = both.type.shape;
  const int64_t rows = shape[0] / heads;
  if (shape.rank() != 2 || shape[0] % heads != 0 || rows <= value_dim) {
    refuse("{} is not the keys of {} heads with values of {}", both.type.to_string(), heads,
           value_dim);
  }
  const TensorSource floats = is_quantised(both.type.dtype) ? converted(both, DType::kF32) : both;
  std::vector<TensorSource> keys;
  std::vector<TensorSource> values;
  for (int64_t head = 0; head < heads; ++head) {
    keys.push_back(transposed_matrix(part_of(floats, head * rows, rows - value_dim)));
    values.push_back(part_of(both, (head + 1) * rows - value_dim, value_dim));
  }
  return {stacked(std::move(keys)), stacked(std::move(values))};
}

/// Older files describe attention with a key and a value for each head.
void absorb_keys_and_values(ModelSource& source) {
  const KeyReader keys(source.metadata, kName);
  const KeyWriter writer(source.metadata, kName);
  if (!keys.is_set("attention.key_length_mla")) {
    const int64_t rank = keys.size("attention.kv_lora_rank");
    writer.set_size("attention.key_length_mla", keys.size("attention.key_length"));
    writer.set_size("attention.value_length_mla", keys.size("attention.value_length"));
    writer.set_size("attention.key_length", rank + keys.size("rope.dimension_count"));
    writer.set_size("attention.value_length", rank);
    writer.set_size("attention.head_count_kv", 1);
  }
  for (int64_t layer = 0; layer < keys.size("block_count"); ++layer) {
    const std::string stem = fmt::format("blk.{}.attn_", layer);
    if (const auto both = source.tensors.extract(stem + "kv_b.weight")) {
      const auto parts = with_context("tensor " + both.key(), [&] {
        return split_by_head(both.mapped(), keys.size("attention.head_count", {}, 1 << 16),
                             keys.size("attention.value_length_mla"));
      });
      source.tensors.try_emplace(stem + "k_b.weight", parts[0]);
      source.tensors.try_emplace(stem + "v_b.weight", parts[1]);
    }
  }
}

/// The first files of GLM-4.7-Flash do not name their gating, and llama.cpp knows them by size.
void name_gating(ModelSource& source) {
  constexpr int64_t kVocabularyOfGlm = 154880;
  const KeyReader keys(source.metadata, kName);
  if (!keys.is_set("expert_gating_func") && keys.count("vocab_size") == kVocabularyOfGlm &&
      keys.size("block_count") == 47) {
    KeyWriter(source.metadata, kName).set_size("expert_gating_func", kSigmoidGating);
  }
}

/// What transformers assumes for the keys that config.json leaves out.
struct Defaults {
  int64_t dense_layers;
  int64_t shared_experts;
  int64_t groups;
  int64_t chosen_groups;
  float scale;
  int64_t query_rank;
  int64_t plain_dim;
  int64_t value_dim;
  float epsilon;
};

constexpr Defaults kV2{0, 2, 1, 1, 1, 1536, 128, 128, 1e-6F};
constexpr Defaults kV3{3, 1, 8, 4, 2.5F, 1536, 128, 128, 1e-6F};
constexpr Defaults kGlm{1, 1, 1, 1, 1.8F, 768, 192, 256, 1e-5F};

/// GLM lists the kind of each layer.
int64_t import_dense_layers(const Checkpoint& checkpoint, const Defaults& usual) {
  const std::vector<std::string> kinds = checkpoint.texts("mlp_layer_types");
  const auto is_dense = [](const std::string& kind) { return kind == "dense"; };
  checkpoint.expect_each("mlp_layer_types", {R"("dense")", R"("sparse")"});
  if (!std::ranges::is_partitioned(kinds, is_dense)) {
    checkpoint.refuse_value("mlp_layer_types", "the dense layers first");
  }
  const int64_t stated = checkpoint.count("first_k_dense_replace", usual.dense_layers);
  return kinds.empty() ? stated : std::ranges::count_if(kinds, is_dense);
}

void import_mixture(const Checkpoint& checkpoint, const Defaults& usual, ModelConfig& config) {
  const bool is_v2 = &usual == &kV2;
  checkpoint.expect("moe_layer_freq", {"1"});
  checkpoint.expect("scoring_func", {is_v2 ? R"("softmax")" : R"("sigmoid")"});
  if (is_v2) {
    checkpoint.expect("topk_method", {R"("greedy")", R"("group_limited_greedy")"});
    // Transformers ignores it, and DeepSeek's own code does not.
    checkpoint.expect("norm_topk_prob", {"false"});
  } else {
    checkpoint.expect("topk_method", {R"("noaux_tc")"});
  }
  config.experts = checkpoint.size("n_routed_experts");
  config.chosen_experts = checkpoint.size("num_experts_per_tok");
  config.expert_intermediate_size = checkpoint.size("moe_intermediate_size");
  config.normalise_routes = checkpoint.flag("norm_topk_prob", !is_v2);
  config.mixture = {.dense_layers = import_dense_layers(checkpoint, usual),
                    .shared_experts = checkpoint.count("n_shared_experts", usual.shared_experts),
                    .sigmoid = !is_v2,
                    .groups = checkpoint.size("n_group", usual.groups),
                    .chosen_groups = checkpoint.size("topk_group", usual.chosen_groups),
                    .scale = checkpoint.positive("routed_scaling_factor", usual.scale)};
  if (is_v2 && checkpoint.text("topk_method", "greedy") == "greedy") {
    config.mixture.groups = config.mixture.chosen_groups = 1;
  }
}

ModelConfig import_config(Checkpoint& checkpoint, const Defaults& usual) {
  constexpr float kLatentEpsilon = 1e-6F;  // Whatever config.json says.
  checkpoint.expect("hidden_act", {R"("silu")"});
  // Transformers reads a null as false.
  if (!checkpoint.flag("rope_interleave", !checkpoint.mentions("rope_interleave"))) {
    checkpoint.refuse_value("rope_interleave", "true (nothing else is supported)");
  }
  checkpoint.expect("mlp_bias", {"false"});
  ModelConfig config{.architecture = std::string(kName),
                     .layers = checkpoint.size("num_hidden_layers"),
                     .hidden_size = checkpoint.size("hidden_size"),
                     .intermediate_size = checkpoint.size("intermediate_size"),
                     .heads = checkpoint.size("num_attention_heads"),
                     .kv_heads = 1,
                     .vocabulary = checkpoint.size("vocab_size"),
                     .context = checkpoint.size("max_position_embeddings"),
                     .epsilon = checkpoint.real("rms_norm_eps", usual.epsilon)};
  checkpoint.expect("num_key_value_heads", {std::to_string(config.heads)});
  const int64_t rotated = checkpoint.size("qk_rope_head_dim", 64);
  config.latent = {.rank = checkpoint.size("kv_lora_rank", 512),
                   .query_rank = checkpoint.count(
                       "q_lora_rank", checkpoint.mentions("q_lora_rank") ? 0 : usual.query_rank),
                   .key_dim = checkpoint.size("qk_nope_head_dim", usual.plain_dim) + rotated,
                   .value_dim = checkpoint.size("v_head_dim", usual.value_dim),
                   .epsilon = config.epsilon == kLatentEpsilon ? 0 : kLatentEpsilon};
  config.head_dim = config.latent.rank + rotated;
  // These repeat other sizes, or are for training.
  for (const char* key :
       {"head_dim", "qk_head_dim", "aux_loss_alpha", "seq_aux", "ep_size", "auto_map"}) {
    checkpoint.mentions(key);
  }
  import_rope(checkpoint, config);
  import_mixture(checkpoint, usual, config);
  return config;
}

void import_attention(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer) {
  if (config.latent.query_rank == 0) {
    checkpoint.take_in_layer(layer, {{"self_attn.q_proj", "attn_q"}});
  } else {
    checkpoint.take_in_layer(layer, {{"self_attn.q_a_proj", "attn_q_a"},
                                     {"self_attn.q_a_layernorm", "attn_q_a_norm"},
                                     {"self_attn.q_b_proj", "attn_q_b"}});
  }
  checkpoint.take_in_layer(layer, {{"input_layernorm", "attn_norm"},
                                   {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
                                   {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
                                   {"self_attn.o_proj", "attn_output"}});
  const auto parts = checkpoint.with_tensor(
      fmt::format("layers.{}.self_attn.kv_b_proj.weight", layer), [&](const TensorSource& both) {
        return split_by_head(both, config.heads, config.latent.value_dim);
      });
  checkpoint.add(fmt::format("blk.{}.attn_k_b.weight", layer), parts[0]);
  checkpoint.add(fmt::format("blk.{}.attn_v_b.weight", layer), parts[1]);
}

void import_feed_forward(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer) {
  checkpoint.take_in_layer(layer, {{"post_attention_layernorm", "ffn_norm"}});
  if (layer < config.mixture.dense_layers) {
    import_gated_network(checkpoint, layer);
    return;
  }
  checkpoint.take_in_layer(layer, {{"mlp.gate", "ffn_gate_inp"}});
  if (config.mixture.sigmoid) {
    checkpoint.add(
        fmt::format("blk.{}.exp_probs_b.bias", layer),
        checkpoint.extract(fmt::format("layers.{}.mlp.gate.e_score_correction_bias", layer)));
  }
  import_experts(checkpoint, config, layer, "mlp.");
  if (config.mixture.shared_experts > 0) {
    checkpoint.take_in_layer(layer, {{"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
                                     {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
                                     {"mlp.shared_experts.down_proj", "ffn_down_shexp"}});
  }
}

}  // namespace

void read_keys(const KeyReader& keys, ModelConfig& config) {
  config.latent = {.rank = keys.size("attention.kv_lora_rank"),
                   .query_rank = keys.count("attention.q_lora_rank"),
                   .key_dim = keys.size("attention.key_length_mla"),
                   .value_dim = keys.size("attention.value_length_mla"),
                   .epsilon = keys.real("attention.latent_epsilon", 0)};
  if (!(config.latent.epsilon >= 0)) {
    refuse("{} is {}, and must be positive", keys("attention.latent_epsilon"),
           config.latent.epsilon);
  }
  keys.expect("attention.value_length", config.latent.rank);
  keys.expect("attention.head_count_kv", 1);
  config.rope_scaling.log_multiplier = keys.real("rope.scaling.yarn_log_multiplier", 0);
  config.normalise_routes = false;
  config.mixture = read_mixture(keys);
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  const auto& [rank, query_rank, key_dim, value_dim, epsilon] = config.latent;
  keys.set_size("attention.kv_lora_rank", rank);
  keys.set_size("attention.value_length", rank);
  keys.set_size("attention.q_lora_rank", query_rank);
  keys.set_size("attention.key_length_mla", key_dim);
  keys.set_size("attention.value_length_mla", value_dim);
  if (epsilon > 0) {
    keys.set("attention.latent_epsilon", epsilon);
  }
  keys.set("rope.scaling.yarn_log_multiplier", config.rope_scaling.log_multiplier);
  write_mixture(config.mixture, keys);
}

void tidy_gguf(ModelSource& source) {
  drop_draft_layers(source, kName);
  absorb_keys_and_values(source);
  name_gating(source);
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  const std::string type = checkpoint.text("model_type", "");
  if (type == "kimi_k25") {
    checkpoint.keep_text_model();
  }
  const Defaults& of_deepseek = type == "deepseek_v2" ? kV2 : kV3;
  ModelConfig config = import_config(checkpoint, type == "glm4_moe_lite" ? kGlm : of_deepseek);
  if (!checkpoint.flag("attention_bias", false)) {
    checkpoint.drop_biases(".self_attn.");
  }
  checkpoint.take_embedding("embed_tokens", false);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_attention(checkpoint, config, layer);
    import_feed_forward(checkpoint, config, layer);
  }
  const int64_t drafts =
      checkpoint.count("num_nextn_predict_layers", checkpoint.count("num_mtp_layers", 0));
  for (int64_t draft = 0; draft < std::min(drafts, ModelConfig::kMostLayers); ++draft) {
    checkpoint.forget(fmt::format("layers.{}.", config.layers + draft));
  }
  checkpoint.take("norm", "output_norm");
  checkpoint.take_output(false);
  return config;
}

}  // namespace lockstep::deepseek
