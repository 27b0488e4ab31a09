// Llama: RMS norm, RoPE, grouped-query attention and a gated feed-forward network.
#include "engine/models/architecture.h"
#include "engine/models/checkpoint.h"
#include "engine/models/forward.h"
#include "engine/models/rearrange.h"

namespace lockstep {
namespace {

ValueId attention(Forward& pass, const ModelConfig& config, ValueId x, ValueId rotations) {
  const auto project = [&](const char* name, int64_t heads) {
    return pass.split_heads(pass.linear(name, x, heads * config.head_width), heads);
  };
  ValueId queries = project("attn_q", config.heads);
  ValueId keys = project("attn_k", config.kv_heads);
  const ValueId values = project("attn_v", config.kv_heads);
  queries = pass.apply("rope_q", Rope{RopeStyle::kAdjacent}, {queries, rotations});
  keys = pass.apply("rope_k", Rope{RopeStyle::kAdjacent}, {keys, rotations});
  return pass.linear("attn_output", pass.attend(queries, keys, values), config.width);
}

ValueId feed_forward(Forward& pass, const ModelConfig& config, ValueId x) {
  ValueId gate = pass.linear("ffn_gate", x, config.hidden_width);
  const ValueId up = pass.linear("ffn_up", x, config.hidden_width);
  gate = pass.apply("ffn_activation", Silu{}, {gate});
  return pass.linear("ffn_down", pass.apply("ffn_gated", Mul{}, {gate, up}), config.width);
}

ValueId forward(Forward& pass, const ModelConfig& config) {
  const RmsNorm norm{config.epsilon};
  ValueId x = pass.embed("token_embd", config.vocabulary, pass.inputs().tokens);
  const RopeTable table{.pairs = config.rotary_width / 2, .base = config.rope_base};
  const ValueId rotations = pass.apply("rope_table", table, {pass.inputs().positions});
  for (int layer = 0; layer < config.layers; ++layer) {
    pass.enter_layer(layer);
    const ValueId attended = attention(pass, config, pass.norm("attn_norm", norm, x), rotations);
    x = pass.apply("attn_residual", Add{}, {x, attended});
    x = pass.finish_layer(x, feed_forward(pass, config, pass.norm("ffn_norm", norm, x)));
  }
  return pass.logits(pass.norm("output_norm", norm, pass.select_outputs(x)));
}

ModelConfig import_config(const Checkpoint& checkpoint) {
  checkpoint.expect("hidden_act", {R"("silu")", R"("swish")"});
  for (const char* key :
       {"rope_scaling/type", "rope_scaling/rope_type", "rope_parameters/rope_type"}) {
    checkpoint.expect(key, {R"("default")"});
  }
  ModelConfig config{.architecture = "llama"};
  config.layers = checkpoint.size("num_hidden_layers");
  config.width = checkpoint.size("hidden_size");
  config.hidden_width = checkpoint.size("intermediate_size");
  config.heads = checkpoint.size("num_attention_heads");
  config.kv_heads = checkpoint.size("num_key_value_heads", config.heads);
  config.head_width =
      checkpoint.size("head_dim", std::max<int64_t>(config.width / config.heads, 1));
  config.vocabulary = checkpoint.size("vocab_size");
  config.context = checkpoint.size("max_position_embeddings", 2048);
  config.epsilon = checkpoint.real("rms_norm_eps", 1e-6F);
  config.rotary_width = config.head_width;
  config.rope_base =
      checkpoint.real("rope_parameters/rope_theta", checkpoint.real("rope_theta", 10000));
  return config;
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  ModelConfig config = import_config(checkpoint);
  const auto reorder = [&](const TensorSource& tensor) {
    return adjacent_pairs(tensor, config.head_width);
  };
  checkpoint.take("embed_tokens", "token_embd");
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string from = fmt::format("layers.{}.", layer);
    const std::string to = fmt::format("blk.{}.", layer);
    checkpoint.take(from + "input_layernorm", to + "attn_norm");
    checkpoint.take(from + "self_attn.q_proj", to + "attn_q", reorder);
    checkpoint.take(from + "self_attn.k_proj", to + "attn_k", reorder);
    checkpoint.take(from + "self_attn.v_proj", to + "attn_v");
    checkpoint.take(from + "self_attn.o_proj", to + "attn_output");
    checkpoint.take(from + "post_attention_layernorm", to + "ffn_norm");
    checkpoint.take(from + "mlp.gate_proj", to + "ffn_gate");
    checkpoint.take(from + "mlp.up_proj", to + "ffn_up");
    checkpoint.take(from + "mlp.down_proj", to + "ffn_down");
  }
  checkpoint.take("norm", "output_norm");
  checkpoint.take_output(false);
  return config;
}

}  // namespace

constinit const Architecture kLlama{.name = "llama",
                                    .epsilon_key = "attention.layer_norm_rms_epsilon",
                                    .rotary = true,
                                    .forward = forward,
                                    .import_checkpoint = import_checkpoint};

}  // namespace lockstep
