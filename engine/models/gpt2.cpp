// GPT-2: learned positions, layer norm, one projection for queries, keys and values, and GELU.
#include "engine/models/architecture.h"
#include "engine/models/checkpoint.h"
#include "engine/models/forward.h"
#include "engine/models/rearrange.h"

namespace lockstep {
namespace {

LayerConfig layer_config(const ModelConfig& config, int /*layer*/) {
  return default_layer(config);
}

ValueId attention(Forward& pass, const ModelConfig& config, ValueId x) {
  const LayerConfig& layer = pass.layer_config();
  const int64_t width = layer.heads * layer.head_dim;
  const ValueId projected = pass.linear("attn_qkv", x, 3 * width);
  const auto part = [&](int64_t index) {
    return pass.split_heads(pass.columns(projected, index * width, width), layer.heads);
  };
  const ValueId queries = part(0);
  const ValueId keys = part(1);
  const ValueId values = part(2);
  return pass.linear("attn_output", pass.attend(queries, keys, values), config.hidden_size);
}

ValueId feed_forward(Forward& pass, const ModelConfig& config, ValueId x) {
  const ValueId up = pass.linear("ffn_up", x, config.intermediate_size);
  return pass.linear("ffn_down", pass.apply("ffn_activation", Gelu{}, {up}), config.hidden_size);
}

ValueId forward(Forward& pass, const ModelConfig& config) {
  const LayerNorm norm{config.epsilon};
  ValueId x = pass.embed("token_embd", config.vocabulary, pass.inputs().tokens);
  const ValueId positions = pass.embed("position_embd", config.context, pass.inputs().positions);
  x = pass.apply("embedding", Add{}, {x, positions});
  for (int layer = 0; layer < config.layers; ++layer) {
    pass.enter_layer(layer);
    const ValueId attended = attention(pass, config, pass.norm("attn_norm", norm, x));
    x = pass.apply("attn_residual", Add{}, {x, attended});
    x = pass.finish_layer(x, feed_forward(pass, config, pass.norm("ffn_norm", norm, x)));
  }
  return pass.logits(pass.norm("output_norm", norm, pass.select_outputs(x)));
}

ModelConfig import_config(const Checkpoint& checkpoint) {
  checkpoint.expect("activation_function",
                    {R"("gelu_new")", R"("gelu_pytorch_tanh")", R"("gelu_fast")"});
  checkpoint.expect("scale_attn_weights", {"true"});
  checkpoint.expect("scale_attn_by_inverse_layer_idx", {"false"});
  ModelConfig config{.architecture = "gpt2"};
  config.layers = checkpoint.size("n_layer");
  config.hidden_size = checkpoint.size("n_embd");
  config.intermediate_size = checkpoint.size("n_inner", 4 * config.hidden_size);
  config.heads = checkpoint.size("n_head");
  config.kv_heads = config.heads;
  config.head_dim = config.hidden_size / config.heads;
  config.vocabulary = checkpoint.size("vocab_size");
  config.context = checkpoint.size("n_positions", 1024);
  // Transformers takes these names for the same sizes, and prefers them.
  for (const auto& [alias, size] : {std::pair("num_hidden_layers", config.layers),
                                    {"hidden_size", config.hidden_size},
                                    {"num_attention_heads", config.heads},
                                    {"max_position_embeddings", config.context}}) {
    checkpoint.expect(alias, {std::to_string(size)});
  }
  config.epsilon = checkpoint.real("layer_norm_epsilon", 1e-5F);
  return config;
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  ModelConfig config = import_config(checkpoint);
  checkpoint.take_embedding("wte", true);
  checkpoint.take("wpe", "position_embd");
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string from = fmt::format("h.{}.", layer);
    const std::string to = fmt::format("blk.{}.", layer);
    checkpoint.take(from + "ln_1", to + "attn_norm");
    checkpoint.take(from + "attn.c_attn", to + "attn_qkv", transposed_matrix);
    checkpoint.take(from + "attn.c_proj", to + "attn_output", transposed_matrix);
    checkpoint.take(from + "ln_2", to + "ffn_norm");
    checkpoint.take(from + "mlp.c_fc", to + "ffn_up", transposed_matrix);
    checkpoint.take(from + "mlp.c_proj", to + "ffn_down", transposed_matrix);
  }
  checkpoint.take("ln_f", "output_norm");
  checkpoint.take_output(true);
  return config;
}

}  // namespace

constinit const Architecture kGpt2{.name = "gpt2",
                                   .model_types = {"gpt2"},
                                   .epsilon_key = "attention.layer_norm_epsilon",
                                   .rotary = false,
                                   .layer_config = layer_config,
                                   .forward = forward,
                                   .import_checkpoint = import_checkpoint};

}  // namespace lockstep
