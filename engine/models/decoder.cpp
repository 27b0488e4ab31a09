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
      ValueId normed = pass_.norm("attn_norm", norm_, x);
      const ValueId mixed =
          config_.is_recurrent(layer) ? style_.recurrent_mixer(pass_, normed) : attention(normed);
      x = pass_.apply("attn_residual", Add{}, {x, mixed});
      normed = pass_.norm(style_.ffn_norm, norm_, x);
      x = pass_.finish_layer(x, feed_forward(normed));
    }
    return pass_.logits(pass_.norm(style_.output_norm, norm_, pass_.select_outputs(x)));
  }

 private:
  ValueId attention(ValueId x) {
    const LayerConfig& layer = pass_.layer_config();
    const int64_t width = (style_.gated_attention ? 2 : 1) * layer.head_dim;
    const ValueId projected =
        pass_.split_heads(pass_.linear("attn_q", x, layer.heads * width), layer.heads);
    ValueId queries = pass_.columns(projected, 0, layer.head_dim);
    ValueId keys = pass_.heads("attn_k", x, layer.kv_heads);
    const ValueId values = pass_.heads("attn_v", x, layer.kv_heads);
    if (style_.head_norms) {
      queries = pass_.norm("attn_q_norm", norm_, queries);
      keys = pass_.norm("attn_k_norm", norm_, keys);
    }
    ValueId attended = pass_.attend(queries, keys, values);
    if (style_.gated_attention) {
      const ValueId gate = pass_.apply("attn_gate_sigmoid", Sigmoid{},
                                       {pass_.columns(projected, layer.head_dim, layer.head_dim)});
      attended = pass_.apply("attn_gated", Mul{}, {attended, pass_.merge_heads(gate)});
    }
    return pass_.linear("attn_output", attended, config_.hidden_size);
  }

  ValueId feed_forward(ValueId x) {
    if (config_.experts == 0 || pass_.layer() < config_.mixture.dense_layers ||
        pass_.has("ffn_gate.weight")) {
      return gated_network(pass_, x, Silu{}, config_.intermediate_size);
    }
    return mixture_of_experts(
        pass_, x, config_.mixture.sigmoid ? biased_routes(pass_, x) : softmax_routes(pass_, x));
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
