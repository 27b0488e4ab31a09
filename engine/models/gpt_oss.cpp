// gpt-oss: every other layer has a window, each head has a sink, and every layer is a mixture of
// experts with biases and a clamped gate.
#include <algorithm>

#include "engine/models/feed_forward.h"
#include "engine/models/layer_import.h"
#include "engine/models/local_layers.h"
#include "engine/models/rearrange.h"
#include "engine/models/rope_import.h"

namespace lockstep {
namespace {

constexpr int64_t kUsualPeriod = 2;

LayerConfig layer_config(const ModelConfig& config, int index) {
  LayerConfig layer = default_layer(config, index);
  layer.rope = {rope_table_of(config), RopeStyle::kHalfSplit};
  layer.has_sinks = true;
  return layer;
}

ValueId attention(Forward& pass, const ModelConfig& config, ValueId x) {
  const ValueId queries = pass.heads("attn_q", x, config.heads);
  const ValueId keys = pass.heads("attn_k", x, config.kv_heads);
  const ValueId values = pass.heads("attn_v", x, config.kv_heads);
  return pass.linear("attn_output", pass.attend(queries, keys, values), config.hidden_size);
}

/// A softmax over the chosen experts is one over all of them, normalised again.
ValueId mixture(Forward& pass, const ModelConfig& config, ValueId x) {
  const ValueId routes = softmax_routes(pass, x);
  const ValueId gate = pass.expert_linear("gate", x, routes, config.expert_intermediate_size);
  const ValueId up = pass.expert_linear("up", x, routes, config.expert_intermediate_size);
  const ValueId gated = pass.apply("expert_gated", ClampedSwiglu{}, {gate, up});
  const ValueId down = pass.expert_linear("down", gated, routes, config.hidden_size);
  return pass.apply("expert_sum", ExpertSum{}, {down, routes});
}

ValueId forward(Forward& pass, const ModelConfig& config) {
  const RmsNorm norm{config.epsilon};
  ValueId x = pass.embed("token_embd", config.vocabulary, pass.inputs().tokens);
  pass.add_rope_tables();
  for (int layer = 0; layer < config.layers; ++layer) {
    pass.enter_layer(layer);
    x = pass.apply("attn_residual", Add{},
                   {x, attention(pass, config, pass.norm("attn_norm", norm, x))});
    x = pass.finish_layer(x, mixture(pass, config, pass.norm("post_attention_norm", norm, x)));
  }
  return pass.logits(pass.norm("output_norm", norm, pass.select_outputs(x)));
}

void read_keys(const KeyReader& keys, ModelConfig& config) {
  read_global_period(keys, kUsualPeriod, config);
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  if (config.global_period > 0) {
    keys.set_size(kWindowPatternKey, config.global_period);
  }
}

/// Each expert's matrix of `name`, [outputs, inputs]. A folder has floats the other way round.
std::vector<TensorSource> expert_matrices(Checkpoint& checkpoint, const std::string& name) {
  std::vector<TensorSource> matrices = checkpoint.with_tensor(name, unstacked);
  if (!is_quantised(matrices.front().type.dtype)) {
    std::ranges::transform(matrices, matrices.begin(), transposed_matrix);
  }
  return matrices;
}

/// The rows of the gate and of the other projection take turns.
void import_mixture(Checkpoint& checkpoint, int64_t layer) {
  const std::string from = fmt::format("layers.{}.mlp.experts.", layer);
  const auto add = [&](const char* name, std::vector<TensorSource> matrices, TensorSource biases) {
    checkpoint.add(fmt::format("blk.{}.ffn_{}_exps.weight", layer, name),
                   stacked(std::move(matrices)));
    checkpoint.add(fmt::format("blk.{}.ffn_{}_exps.bias", layer, name), std::move(biases));
  };
  const std::vector<TensorSource> both = expert_matrices(checkpoint, from + "gate_up_proj");
  const TensorSource biases = transposed_matrix(checkpoint.extract(from + "gate_up_proj_bias"));
  for (const int64_t first : {0, 1}) {
    with_context(checkpoint.folder().string() + ": " + from + "gate_up_proj", [&] {
      std::vector<TensorSource> matrices = both;
      for (TensorSource& matrix : matrices) {
        matrix = every_other_row(matrix, first);
      }
      add(first == 0 ? "gate" : "up", std::move(matrices),
          transposed_matrix(every_other_row(biases, first)));
    });
  }
  add("down", expert_matrices(checkpoint, from + "down_proj"),
      checkpoint.extract(from + "down_proj_bias"));
}

ModelConfig import_config(Checkpoint& checkpoint) {
  checkpoint.expect("hidden_act", {R"("silu")"});
  checkpoint.expect("swiglu_alpha", {"1.702"});
  checkpoint.expect("swiglu_limit", {"7.0", "7"});
  ModelConfig config{
      .architecture = "gpt-oss",
      .layers = checkpoint.size("num_hidden_layers"),
      .hidden_size = checkpoint.size("hidden_size"),
      .intermediate_size = checkpoint.size("intermediate_size"),
      .heads = checkpoint.size("num_attention_heads"),
      .kv_heads = checkpoint.size("num_key_value_heads", 8),
      .head_dim = checkpoint.size("head_dim", 64),
      .vocabulary = checkpoint.size("vocab_size"),
      .context = checkpoint.size("max_position_embeddings", 131072),
      .epsilon = checkpoint.real("rms_norm_eps", 1e-5F),
      .rope_base = 150000,
      .window = checkpoint.size("sliding_window", 128),
      .experts = checkpoint.size("num_local_experts", checkpoint.size("num_experts", 128)),
      .chosen_experts = checkpoint.size("num_experts_per_tok", 4)};
  config.expert_intermediate_size = config.intermediate_size;
  import_global_period(checkpoint, kUsualPeriod, config);
  import_rope(checkpoint, config);
  if (!checkpoint.has_members("rope_scaling") && !checkpoint.has_members(kRopeParameters)) {
    config.rope_scaling = {.kind = RopeScaling::Kind::kYarn,
                           .factor = 32,
                           .original_context = 4096,
                           .truncate = false};
  }
  // The published files repeat two sizes under the names of OpenAI's own code.
  checkpoint.expect("experts_per_token", {std::to_string(config.chosen_experts)});
  checkpoint.size("initial_context_length", 1);
  return config;
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  ModelConfig config = import_config(checkpoint);
  if (!checkpoint.flag("attention_bias", true)) {
    checkpoint.drop_biases(".self_attn.");
  }
  checkpoint.take_embedding("embed_tokens", false);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_projections(checkpoint, layer);
    checkpoint.add(fmt::format("blk.{}.attn_sinks.weight", layer),
                   checkpoint.extract(fmt::format("layers.{}.self_attn.sinks", layer)));
    checkpoint.take_in_layer(layer, {{"input_layernorm", "attn_norm"},
                                     {"post_attention_layernorm", "post_attention_norm"},
                                     {"mlp.router", "ffn_gate_inp"}});
    import_mixture(checkpoint, layer);
  }
  checkpoint.take("norm", "output_norm");
  checkpoint.take_output(false);
  return config;
}

}  // namespace

constinit const Architecture kGptOss{.name = "gpt-oss",
                                     .model_types = {"gpt_oss"},
                                     .epsilon_key = "attention.layer_norm_rms_epsilon",
                                     .rotary = true,
                                     .layer_config = layer_config,
                                     .forward = forward,
                                     .import_checkpoint = import_checkpoint,
                                     .read_keys = read_keys,
                                     .write_keys = write_keys};

}  // namespace lockstep
