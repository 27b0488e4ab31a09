// Gemma 4's language model. It is Gemma 3 with wider heads in its global layers, a norm on the
// values, and a scale on each layer's output. The small models give each layer an embedding of its
// own, and their last layers share a cache. One has experts beside its feed-forward network.
#include "engine/models/gemma4.h"

#include <cmath>

#include "engine/models/feed_forward.h"

namespace lockstep {
namespace gemma4 {
namespace {

LayerConfig layer_config(const ModelConfig& config, int index) {
  LayerConfig layer = default_layer(config, index);
  layer.attention_scale = 1;
  // The divisors stop all but the first pairs of a global layer.
  const RopeTable local{.pairs = layer.head_dim / 2, .base = config.local_rope_base};
  layer.rope = {config.is_global(index) ? rope_table_of(config) : local, RopeStyle::kHalfSplit,
                config.is_global(index)};
  for (int source = 0; index >= first_shared_layer(config) && source < first_shared_layer(config);
       ++source) {
    layer.kv_source =
        config.is_global(source) == config.is_global(index) ? source : layer.kv_source;
  }
  return layer;
}

class Gemma4 {
 public:
  explicit Gemma4(Forward& pass) : pass_(pass), config_(pass.config()), norm_{config_.epsilon} {}

  ValueId logits() {
    ValueId x = pass_.embed("token_embd", config_.vocabulary, pass_.inputs().tokens);
    x = scale("token_embd_scale", std::sqrt(static_cast<float>(config_.hidden_size)), x);
    const bool embeds_by_layer = config_.layer_embedding_size > 0;
    ValueId embeddings = embeds_by_layer ? layer_embeddings(x) : x;
    pass_.add_rope_tables();
    for (int layer = 0; layer < config_.layers; ++layer) {
      // No later token reads what the remaining layers compute. Routes are checked token by token.
      if (layer == first_shared_layer(config_) && config_.experts == 0) {
        x = pass_.select_outputs(x);
        embeddings =
            embeds_by_layer ? pass_.select_outputs(embeddings, "per_layer_output_rows") : x;
        pass_.attend_for_outputs();
      }
      pass_.enter_layer(layer);
      x = add("attn_residual", x, norm("post_attention_norm", attention(norm("attn_norm", x))));
      x = add("ffn_residual", x, norm("post_ffw_norm", feed_forward(x)));
      if (embeds_by_layer) {
        x = add("embedding_residual", x, norm("post_norm", gated_embedding(x, embeddings)));
      }
      x = pass_.finish_layer(x, pass_.tensor("layer_output_scale.weight", {1}), Mul{});
    }
    return pass_.logits(norm("output_norm", pass_.select_outputs(x)));
  }

 private:
  ValueId norm(const std::string& name, ValueId x) { return pass_.norm(name, norm_, x); }
  ValueId add(const std::string& role, ValueId a, ValueId b) {
    return pass_.apply(role, Add{}, {a, b});
  }
  ValueId scale(const std::string& role, float factor, ValueId x) {
    return pass_.apply(role, Scale{factor}, {x});
  }

  /// A layer with no matrix for its values takes the keys' projection.
  ValueId attention(ValueId x) {
    const LayerConfig& layer = pass_.layer_config();
    const ValueId queries = pass_.heads("attn_q", x, layer.heads);
    if (layer.kv_source) {
      return pass_.linear("attn_output", pass_.attend(norm("attn_q_norm", queries)),
                          config_.hidden_size);
    }
    ValueId keys = pass_.heads("attn_k", x, layer.kv_heads);
    ValueId values = pass_.has("attn_v.weight") ? pass_.heads("attn_v", x, layer.kv_heads) : keys;
    const ValueId normed_queries = norm("attn_q_norm", queries);
    keys = norm("attn_k_norm", keys);
    values = pass_.apply("attn_v_norm", norm_, {values});
    return pass_.linear("attn_output", pass_.attend(normed_queries, keys, values),
                        config_.hidden_size);
  }

  ValueId feed_forward(ValueId x) {
    const bool is_wider = pass_.layer_config().kv_source && config_.shared_intermediate_size > 0;
    const int64_t width = is_wider ? config_.shared_intermediate_size : config_.intermediate_size;
    ValueId dense = gated_network(pass_, norm("ffn_norm", x), Gelu{}, width);
    if (config_.experts == 0) {
      return dense;
    }
    dense = norm("post_ffw_norm_1", dense);
    return add("ffn_sum", dense, norm("post_ffw_norm_2", mixture(x)));
  }

  ValueId mixture(ValueId x) {
    const int64_t width = config_.hidden_size;
    ValueId routed = pass_.apply("ffn_router_norm", norm_, {x});
    routed = pass_.apply("ffn_router_norm_scale", Mul{},
                         {routed, pass_.tensor("ffn_gate_inp.scale", {width})});
    routed = scale("ffn_router_scale", inverse_root(static_cast<double>(width)), routed);
    const ValueId routes = softmax_routes(pass_, routed);
    const ValueId down = gated_experts(pass_, norm("pre_ffw_norm_2", x), Gelu{}, routes);
    const ValueId scales = pass_.tensor("ffn_down_exps.scale", {config_.experts});
    return pass_.apply("expert_sum", ExpertSum{}, {down, routes, scales});
  }

  /// Those of all layers side by side: a row of a second table, mixed with a projection of `x`.
  ValueId layer_embeddings(ValueId x) {
    const int64_t size = config_.layer_embedding_size;
    const int64_t width = config_.layers * size;
    ValueId rows =
        pass_.embed("per_layer_token_embd", config_.vocabulary, pass_.inputs().tokens, width);
    rows = scale("per_layer_token_embd_scale", std::sqrt(static_cast<float>(size)), rows);
    ValueId projected = pass_.linear("per_layer_model_proj", x, width);
    projected = scale("per_layer_model_proj_scale",
                      inverse_root(static_cast<double>(config_.hidden_size)), projected);
    projected = norm("per_layer_proj_norm", pass_.split_heads(projected, config_.layers));
    return scale("per_layer_embd", inverse_root(2),
                 add("per_layer_sum", rows, pass_.merge_heads(projected)));
  }

  ValueId gated_embedding(ValueId x, ValueId embeddings) {
    const int64_t size = config_.layer_embedding_size;
    const ValueId gate = pass_.apply("inp_activation", Gelu{}, {pass_.linear("inp_gate", x, size)});
    const ValueId own = pass_.columns(embeddings, pass_.layer() * size, size);
    return pass_.linear("proj", pass_.apply("inp_gated", Mul{}, {gate, own}), config_.hidden_size);
  }

  Forward& pass_;
  const ModelConfig& config_;
  RmsNorm norm_;
};

ValueId forward(Forward& pass, const ModelConfig& /*config*/) {
  return Gemma4(pass).logits();
}

}  // namespace
}  // namespace gemma4

constinit const Architecture kGemma4{.name = "gemma4",
                                     .model_types = {"gemma4", "gemma4_text"},
                                     .epsilon_key = "attention.layer_norm_rms_epsilon",
                                     .rotary = true,
                                     .layer_config = gemma4::layer_config,
                                     .forward = gemma4::forward,
                                     .import_checkpoint = gemma4::import_checkpoint,
                                     .read_keys = gemma4::read_keys,
                                     .write_keys = gemma4::write_keys,
                                     .tidy_gguf = gemma4::tidy_gguf};

}  // namespace lockstep
