#include "engine/models/decoder.h"

#include "engine/models/feed_forward.h"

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
      x = pass_.finish_layer(
          x, mixed ? mixture(normed)
                   : gated_network(pass_, normed, Silu{}, config_.intermediate_size));
    }
    return pass_.logits(pass_.norm("output_norm", norm_, pass_.select_outputs(x)));
  }

 private:
  ValueId attention(ValueId x) {
    const LayerConfig& layer = pass_.layer_config();
    ValueId queries = pass_.heads("attn_q", x, layer.heads);
    ValueId keys = pass_.heads("attn_k", x, layer.kv_heads);
    const ValueId values = pass_.heads("attn_v", x, layer.kv_heads);
    if (style_.head_norms) {
      queries = pass_.norm("attn_q_norm", norm_, queries);
      keys = pass_.norm("attn_k_norm", norm_, keys);
    }
    return pass_.linear("attn_output", pass_.attend(queries, keys, values), config_.hidden_size);
  }

  /// Each token goes through the networks of a few experts, and their results are weighed.
  ValueId mixture(ValueId x) {
    const ValueId routes = softmax_routes(pass_, x);
    const ValueId down = gated_experts(pass_, x, Silu{}, routes);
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
