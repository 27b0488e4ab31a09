#include "engine/models/decoder.h"

namespace lockstep {
namespace {

class Decoder {
 public:
  Decoder(Forward& pass, const ModelConfig& config, const DecoderStyle& style)
      : pass_(pass), config_(config), style_(style), norm_{config.epsilon} {}

  ValueId logits() {
    ValueId x = pass_.embed("token_embd", config_.vocabulary, pass_.inputs().tokens);
    pass_.add_rope_tables();
    for (int layer = 0; layer < config_.layers; ++layer) {
      pass_.enter_layer(layer);
      const ValueId attended = attention(pass_.norm("attn_norm", norm_, x));
      x = pass_.apply("attn_residual", Add{}, {x, attended});
      const ValueId normed = pass_.norm("ffn_norm", norm_, x);
      const bool mixed = config_.experts > 0 && !pass_.has("ffn_gate.weight");
      x = pass_.finish_layer(x, mixed ? mixture(normed) : feed_forward(normed));
    }
    return pass_.logits(pass_.norm("output_norm", norm_, pass_.select_outputs(x)));
  }

 private:
  ValueId attention(ValueId x) {
    const LayerConfig& layer = pass_.layer_config();
    const auto project = [&](const char* name, int64_t heads) {
      return pass_.split_heads(pass_.linear(name, x, heads * layer.head_dim), heads);
    };
    ValueId queries = project("attn_q", layer.heads);
    ValueId keys = project("attn_k", layer.kv_heads);
    const ValueId values = project("attn_v", layer.kv_heads);
    if (style_.head_norms) {
      queries = pass_.norm("attn_q_norm", norm_, queries);
      keys = pass_.norm("attn_k_norm", norm_, keys);
    }
    return pass_.linear("attn_output", pass_.attend(queries, keys, values), config_.hidden_size);
  }

  ValueId feed_forward(ValueId x) {
    ValueId gate = pass_.linear("ffn_gate", x, config_.intermediate_size);
    const ValueId up = pass_.linear("ffn_up", x, config_.intermediate_size);
    gate = pass_.apply("ffn_activation", Silu{}, {gate});
    return pass_.linear("ffn_down", pass_.apply("ffn_gated", Mul{}, {gate, up}),
                        config_.hidden_size);
  }

  /// Each token goes through the networks of a few experts, and their results are weighed.
  ValueId mixture(ValueId x) {
    const ValueId router = pass_.linear("ffn_gate_inp", x, config_.experts);
    const ValueId scores = pass_.apply("ffn_scores", Softmax{}, {router});
    const ValueId routes = pass_.apply(
        "ffn_routes", Route{config_.chosen_experts, config_.normalise_routes}, {scores});

    ValueId gate = pass_.expert_linear("gate", x, routes, config_.expert_intermediate_size);
    const ValueId up = pass_.expert_linear("up", x, routes, config_.expert_intermediate_size);
    gate = pass_.apply("expert_activation", Silu{}, {gate});
    const ValueId gated = pass_.apply("expert_gated", Mul{}, {gate, up});
    const ValueId down = pass_.expert_linear("down", gated, routes, config_.hidden_size);
    return pass_.apply("expert_sum", ExpertSum{}, {down, routes});
  }

  Forward& pass_;
  const ModelConfig& config_;
  const DecoderStyle& style_;
  RmsNorm norm_;
};

}  // namespace

LayerConfig decoder_layer(const ModelConfig& config, const DecoderStyle& style) {
  LayerConfig layer = default_layer(config);
  layer.rope = {rope_table_of(config), style.rope};
  return layer;
}

ValueId decoder_forward(Forward& pass, const ModelConfig& config, const DecoderStyle& style) {
  return Decoder(pass, config, style).logits();
}

}  // namespace lockstep
