#include "engine/models/recipes.h"

#include <algorithm>

namespace lockstep {
namespace {

/// The tiny ones are awkward on purpose: an odd vocabulary, an odd number of blocks, a short last
/// chunk.
ModelConfig tiny(const char* architecture, int64_t layers) {
  return {.architecture = architecture,
          .layers = layers,
          .hidden_size = 128,
          .intermediate_size = 352,
          .heads = 4,
          .kv_heads = 2,
          .head_dim = 32,
          .vocabulary = 515,
          .context = 2048,
          .rotary_dim = 32};
}

/// Qwen 3's heads do not add up to its width, and here its rows are whole blocks of 256.
ModelConfig tiny_qwen3(const char* architecture) {
  ModelConfig config = tiny(architecture, 2);
  config.hidden_size = 256;
  config.intermediate_size = 256;
  config.heads = 8;
  config.head_dim = config.rotary_dim = 64;
  config.rope_base = 1e6F;
  return config;
}

ModelConfig with_experts(ModelConfig config, int64_t experts, int64_t chosen, int64_t width) {
  config.experts = experts;
  config.chosen_experts = chosen;
  config.intermediate_size = config.expert_intermediate_size = width;
  return config;
}

ModelConfig with_local_layers(ModelConfig config, int64_t window, int64_t global_period) {
  config.epsilon = 1e-6F;
  config.rope_base = 1e6F;
  config.window = window;
  config.global_period = global_period;
  config.local_rope_base = 10000;
  return config;
}

/// Like the E models: heads of 512, embeddings by layer, and layers that share a cache.
ModelConfig tiny_gemma4() {
  ModelConfig config = with_local_layers(tiny("gemma4", 4), 70, 2);
  config.heads = 2;
  config.kv_heads = 1;
  config.head_dim = config.rotary_dim = 512;
  config.local_head_dim = 64;
  config.intermediate_size = 96;
  config.shared_kv_layers = 2;
  config.shared_intermediate_size = 192;
  config.layer_embedding_size = 32;
  config.logit_softcap = 3;
  return config;
}

/// Like 26B-A4B: experts, and global layers with fewer KV heads, whose keys are their values.
ModelConfig tiny_gemma4_with_experts() {
  ModelConfig config = with_local_layers(with_experts(tiny("gemma4", 2), 6, 2, 64), 70, 2);
  config.kv_heads = 1;
  config.local_kv_heads = 2;
  config.head_dim = config.rotary_dim = 64;
  config.local_head_dim = 32;
  config.logit_softcap = 30;
  return config;
}

/// llama.cpp truncates YaRN's ramp whatever a file says, and so does this.
ModelConfig as_gpt_oss(ModelConfig config, int64_t window) {
  config.architecture = "gpt-oss";
  config.head_dim = config.rotary_dim = 64;
  config.rope_base = 150000;
  config.rope_scaling = {
      .kind = RopeScaling::Kind::kYarn, .factor = 32, .original_context = config.context / 32};
  config.window = window;
  config.global_period = 2;
  return config;
}

std::vector<std::string_view> gpt_oss_tensors() {
  return {"output.weight",    "attn_q.bias",       "attn_k.bias", "attn_v.bias",
          "attn_output.bias", "ffn_gate_inp.bias", "_exps.bias"};
}

ModelConfig as_deepseek(ModelConfig config, const LatentAttention& latent, const Mixture& mixture) {
  config.architecture = "deepseek2";
  config.kv_heads = 1;
  config.head_dim = latent.rank + config.rotary_dim;
  config.epsilon = 1e-6F;
  config.rope_scaling = {.kind = RopeScaling::Kind::kYarn,
                         .factor = 40,
                         .original_context = config.context / 32,
                         .log_multiplier = 0.1F};
  config.normalise_routes = mixture.sigmoid;
  config.latent = latent;
  config.mixture = mixture;
  return config;
}

ModelConfig as_bert(ModelConfig config) {
  config.architecture = "bert";
  config.kv_heads = config.heads;
  config.context = 512;
  config.epsilon = 1e-12F;
  config.rotary_dim = 0;
  config.encoder = {Pooling::kMean, true, 2};
  return config;
}

std::vector<Recipe> tiny_recipes_of_other_families() {
  ModelConfig v2 = with_experts(tiny("", 2), 6, 3, 64);
  v2.rotary_dim = 64;
  const Mixture of_v3{.dense_layers = 1,
                      .shared_experts = 1,
                      .sigmoid = true,
                      .groups = 4,
                      .chosen_groups = 2,
                      .scale = 2.5F};
  return {
      {"tiny-bert", as_bert(tiny("", 3)), {".bias"}},
      {"tiny-deepseek2",
       as_deepseek(v2, {512, 0, 96, 32}, {.shared_experts = 2}),
       {"output.weight"}},
      {"tiny-deepseek3",
       as_deepseek(with_experts(tiny("", 3), 16, 3, 32), {64, 96, 64, 32}, of_v3),
       {"output.weight", "exp_probs_b.bias"}},
      {"tiny-gemma4", tiny_gemma4(), {"rope_freqs.weight", "attn_v.weight"}},
      {"tiny-gemma4-moe", tiny_gemma4_with_experts(), {"rope_freqs.weight", "0.attn_v.weight"}},
      {"tiny-gpt-oss", as_gpt_oss(with_experts(tiny("", 2), 6, 2, 96), 70), gpt_oss_tensors()},
  };
}

/// With the shapes of all-MiniLM-L6-v2, DeepSeek-V2-Lite, Gemma 4 E2B and gpt-oss-20b.
std::vector<Recipe> real_recipes_of_other_families() {
  const ModelConfig minilm{.layers = 6,
                           .hidden_size = 384,
                           .intermediate_size = 1536,
                           .heads = 12,
                           .head_dim = 32,
                           .vocabulary = 30522};
  const ModelConfig lite{.layers = 27,
                         .hidden_size = 2048,
                         .intermediate_size = 10944,
                         .heads = 16,
                         .vocabulary = 102400,
                         .context = 163840,
                         .rotary_dim = 64,
                         .experts = 64,
                         .chosen_experts = 6,
                         .expert_intermediate_size = 1408};
  const ModelConfig e2b{.architecture = "gemma4",
                        .layers = 35,
                        .hidden_size = 1536,
                        .intermediate_size = 6144,
                        .heads = 8,
                        .kv_heads = 1,
                        .head_dim = 512,
                        .vocabulary = 262144,
                        .context = 131072,
                        .rotary_dim = 512,
                        .local_head_dim = 256,
                        .shared_kv_layers = 20,
                        .shared_intermediate_size = 12288,
                        .layer_embedding_size = 256,
                        .logit_softcap = 30};
  const ModelConfig oss{.layers = 24,
                        .hidden_size = 2880,
                        .heads = 64,
                        .kv_heads = 8,
                        .vocabulary = 201088,
                        .context = 131072};
  return {
      {"minilm", as_bert(minilm), {".bias"}},
      {"deepseek2-lite",
       as_deepseek(lite, {512, 0, 192, 128}, {.dense_layers = 1, .shared_experts = 2}),
       {"output.weight"}},
      {"gemma4-e2b", with_local_layers(e2b, 512, 5), {"rope_freqs.weight", "attn_v.weight"}},
      {"gpt-oss-20b", as_gpt_oss(with_experts(oss, 32, 4, 2880), 128), gpt_oss_tensors()},
  };
}

std::vector<Recipe> tiny_recipes() {
  ModelConfig gemma3 = with_local_layers(tiny("gemma3", 3), 70, 2);
  gemma3.rope_scaling = {RopeScaling::Kind::kLinear, 8};
  const ModelConfig gpt2{.architecture = "gpt2",
                         .layers = 2,
                         .hidden_size = 96,
                         .intermediate_size = 384,
                         .heads = 2,
                         .kv_heads = 2,
                         .head_dim = 48,
                         .vocabulary = 515,
                         .context = 1024};
  ModelConfig mistral = tiny("llama", 2);
  mistral.window = 70;
  ModelConfig yarn = tiny("qwen2", 2);
  yarn.rope_scaling = {.kind = RopeScaling::Kind::kYarn, .factor = 8, .original_context = 256};
  ModelConfig wide = tiny("llama", 1);
  wide.hidden_size = 8480;
  wide.intermediate_size = 96;
  const std::vector<std::string_view> qwen2_biases = {"attn_q.bias", "attn_k.bias", "attn_v.bias"};
  return {
      {"tiny", tiny("llama", 3), {"output.weight"}},
      {"tiny-gemma3", gemma3},
      {"tiny-gpt2", gpt2, {".bias"}},
      {"tiny-llama3", tiny("llama", 2), {"rope_freqs.weight"}},
      {"tiny-mistral", mistral, {"output.weight"}},
      {"tiny-mixtral", with_experts(tiny("llama", 2), 5, 2, 96), {"output.weight"}},
      {"tiny-qwen2", tiny("qwen2", 2), qwen2_biases},
      {"tiny-wide", wide},
      {"tiny-yarn", yarn, qwen2_biases},
      {"tiny-qwen3", tiny_qwen3("qwen3")},
      {"tiny-qwen3moe", with_experts(tiny_qwen3("qwen3moe"), 12, 3, 64), {"output.weight"}},
  };
}

ModelConfig as_qwen35(ModelConfig config, const Recurrence& recurrence) {
  config.architecture = config.experts > 0 ? "qwen35moe" : "qwen35";
  config.epsilon = 1e-6F;
  config.rope_base = 1e7F;
  config.rotary_dim = config.head_dim / 4;
  config.mixture.gated_shared_size = config.expert_intermediate_size;
  config.recurrence = recurrence;
  return config;
}

ModelConfig as_lfm2(ModelConfig config, const std::string& pattern, int64_t dense_layers = 0) {
  config.architecture = config.experts > 0 ? "lfm2moe" : "lfm2";
  config.rope_base = 1e6F;
  config.rotary_dim = config.head_dim;
  config.mixture = {.dense_layers = dense_layers, .sigmoid = config.experts > 0};
  config.recurrence = {pattern, 3};
  return config;
}

/// Two tiny ones of each family, and those with the shapes of Qwen3.5-0.8B and LFM2-8B-A1B.
std::vector<Recipe> hybrid_recipes() {
  const ModelConfig qwen{.layers = 24,
                         .hidden_size = 1024,
                         .intermediate_size = 3584,
                         .heads = 8,
                         .kv_heads = 2,
                         .head_dim = 256,
                         .vocabulary = 248320,
                         .context = 262144};
  const ModelConfig lfm{.layers = 24,
                        .hidden_size = 2048,
                        .intermediate_size = 7168,
                        .heads = 32,
                        .kv_heads = 8,
                        .head_dim = 64,
                        .vocabulary = 65536,
                        .context = 128000,
                        .experts = 32,
                        .chosen_experts = 4,
                        .expert_intermediate_size = 1792};
  return {
      {"tiny-qwen35", as_qwen35(tiny("", 3), {"rra", 4, 4, 2, 32, 32})},
      {"tiny-qwen35moe",
       as_qwen35(with_experts(tiny("", 2), 6, 2, 64), {"ra", 4, 2, 1, 128, 128}),
       {"output.weight"}},
      {"tiny-lfm2", as_lfm2(tiny("", 3), "rar")},
      {"tiny-lfm2moe",
       as_lfm2(with_experts(tiny("", 3), 8, 3, 96), "rra", 1),
       {"exp_probs_b.bias"}},
      {"qwen35-0.8b", as_qwen35(qwen, {"rrrarrrarrrarrrarrrarrra", 4, 16, 16, 128, 128})},
      {"lfm2-8b-a1b", as_lfm2(lfm, "rrarrrarrrarrrarrrarrarr", 2), {"exp_probs_b.bias"}},
  };
}

}  // namespace

/// The others have the shapes of SmolLM2-135M, Llama 3.2 1B, Gemma 3 1B, Llama 2 7B and
/// Qwen3-30B-A3B.
std::vector<Recipe> recipes() {
  const ModelConfig small{.architecture = "llama",
                          .layers = 30,
                          .hidden_size = 576,
                          .intermediate_size = 1536,
                          .heads = 9,
                          .kv_heads = 3,
                          .head_dim = 64,
                          .vocabulary = 49152,
                          .context = 8192,
                          .rotary_dim = 64,
                          .rope_base = 100000};
  const ModelConfig medium{.architecture = "llama",
                           .layers = 16,
                           .hidden_size = 2048,
                           .intermediate_size = 8192,
                           .heads = 32,
                           .kv_heads = 8,
                           .head_dim = 64,
                           .vocabulary = 128256,
                           .context = 131072,
                           .rotary_dim = 64,
                           .rope_base = 500000};
  const ModelConfig gemma3{.architecture = "gemma3",
                           .layers = 26,
                           .hidden_size = 1152,
                           .intermediate_size = 6912,
                           .heads = 4,
                           .kv_heads = 1,
                           .head_dim = 256,
                           .vocabulary = 262144,
                           .context = 32768,
                           .rotary_dim = 256};
  const ModelConfig large{.architecture = "llama",
                          .layers = 32,
                          .hidden_size = 4096,
                          .intermediate_size = 11008,
                          .heads = 32,
                          .kv_heads = 32,
                          .head_dim = 128,
                          .vocabulary = 32000,
                          .context = 4096,
                          .rotary_dim = 128};
  const ModelConfig sparse{.architecture = "qwen3moe",
                           .layers = 48,
                           .hidden_size = 2048,
                           .heads = 32,
                           .kv_heads = 4,
                           .head_dim = 128,
                           .vocabulary = 151936,
                           .context = 40960,
                           .epsilon = 1e-6F,
                           .rotary_dim = 128,
                           .rope_base = 1e6F};
  std::vector<Recipe> all = tiny_recipes();
  std::ranges::copy(tiny_recipes_of_other_families(), std::back_inserter(all));
  all.push_back({"135m", small});
  all.push_back({"1b", medium});
  all.push_back({"gemma3-1b", with_local_layers(gemma3, 512, 6)});
  all.push_back({"7b", large, {"output.weight"}});
  all.push_back({"30b-a3b", with_experts(sparse, 128, 8, 768), {"output.weight"}});
  std::ranges::copy(real_recipes_of_other_families(), std::back_inserter(all));
  std::ranges::copy(hybrid_recipes(), std::back_inserter(all));
  return all;
}

}  // namespace lockstep
