// DeepSeek V2 and V3, whose architecture GLM-4.7-Flash and Kimi K2 have too: latent attention, and
// after the first layers a mixture of experts beside some that every token goes through.
#include "engine/models/deepseek.h"

#include "engine/math/log64.h"
#include "engine/models/feed_forward.h"

namespace lockstep {
namespace deepseek {
namespace {

LayerConfig layer_config(const ModelConfig& config, int /*layer*/) {
  const RopeScaling& scaling = config.rope_scaling;
  const bool is_stretched = scaling.kind == RopeScaling::Kind::kYarn && scaling.factor > 1;
  const double magnitude =
      is_stretched ? 1 + scaling.log_multiplier * math::log64(scaling.factor) : 1;
  const double squared = magnitude * magnitude;
  LayerConfig layer = default_layer(config);
  layer.attention_scale =
      inverse_root(static_cast<double>(config.latent.key_dim) / (squared * squared));
  layer.rope = {rope_table_of(config), RopeStyle::kAdjacent};
  return layer;
}

class DeepSeek {
 public:
  explicit DeepSeek(Forward& pass)
      : pass_(pass),
        config_(pass.config()),
        latent_(config_.latent),
        latent_norm_{latent_.epsilon > 0 ? latent_.epsilon : config_.epsilon},
        every_head_(
            pass.apply("head_routes", IdentityRoutes{config_.heads}, {pass.inputs().tokens})) {}

  ValueId logits() {
    const RmsNorm norm{config_.epsilon};
    ValueId x = pass_.embed("token_embd", config_.vocabulary, pass_.inputs().tokens);
    pass_.add_rope_tables();
    for (int layer = 0; layer < config_.layers; ++layer) {
      pass_.enter_layer(layer);
      x = pass_.apply("attn_residual", Add{}, {x, attention(pass_.norm("attn_norm", norm, x))});
      const ValueId normed = pass_.norm("ffn_norm", norm, x);
      const bool is_dense = config_.experts == 0 || layer < config_.mixture.dense_layers;
      x = pass_.finish_layer(
          x, is_dense ? gated_network(pass_, normed, Silu{}, config_.intermediate_size)
                      : mixture_of_experts(pass_, normed, biased_routes(pass_, normed)));
    }
    return pass_.logits(pass_.norm("output_norm", norm, pass_.select_outputs(x)));
  }

 private:
  /// Each head of x times its own matrix.
  ValueId by_head(const std::string& name, ValueId x, int64_t width) {
    const ValueId matrices =
        pass_.tensor(name + ".weight", {config_.heads, width, pass_.type_of(x).shape.width()});
    return pass_.apply(name, ExpertMatmul{}, {matrices, x, every_head_});
  }

  ValueId queries(ValueId x) {
    const int64_t width = config_.heads * latent_.key_dim;
    if (latent_.query_rank == 0) {
      return pass_.linear("attn_q", x, width);
    }
    x = pass_.norm("attn_q_a_norm", latent_norm_, pass_.linear("attn_q_a", x, latent_.query_rank));
    return pass_.linear("attn_q_b", x, width);
  }

  /// The matrices that would make each head's keys and values of the latent vector are applied to
  /// its queries and to its result instead. So all heads attend over the latent vectors themselves.
  /// The rotated part of a key comes first, where RoPE looks for it.
  ValueId attention(ValueId x) {
    const int64_t rotated = config_.rotary_dim;
    const int64_t plain = latent_.key_dim - rotated;
    const ValueId heads = pass_.split_heads(queries(x), config_.heads);
    const ValueId absorbed = by_head("attn_k_b", pass_.columns(heads, 0, plain), latent_.rank);
    const ValueId whole_queries =
        pass_.apply("attn_q_concat", Concat{}, {pass_.columns(heads, plain, rotated), absorbed});

    const ValueId both =
        pass_.split_heads(pass_.linear("attn_kv_a_mqa", x, latent_.rank + rotated), 1);
    const ValueId values =
        pass_.norm("attn_kv_a_norm", latent_norm_, pass_.columns(both, 0, latent_.rank));
    const ValueId keys = pass_.apply("attn_k_concat", Concat{},
                                     {pass_.columns(both, latent_.rank, rotated), values});

    const ValueId attended =
        pass_.split_heads(pass_.attend(whole_queries, keys, values), config_.heads);
    return pass_.linear("attn_output",
                        pass_.merge_heads(by_head("attn_v_b", attended, latent_.value_dim)),
                        config_.hidden_size);
  }

  Forward& pass_;
  const ModelConfig& config_;
  const LatentAttention& latent_;
  RmsNorm latent_norm_;
  ValueId every_head_;
};

ValueId forward(Forward& pass, const ModelConfig& config) {
  if (config.head_dim != config.latent.rank + config.rotary_dim ||
      config.latent.key_dim <= config.rotary_dim) {
    refuse(
        "keys of {} in the cache and of {} in a head do not fit a latent vector of {} and a "
        "rotated part of {}",
        config.head_dim, config.latent.key_dim, config.latent.rank, config.rotary_dim);
  }
  return DeepSeek(pass).logits();
}

}  // namespace
}  // namespace deepseek

constinit const Architecture kDeepSeek{
    .name = "deepseek2",
    .model_types = {"deepseek_v2", "deepseek_v3", "glm4_moe_lite", "kimi_k2", "kimi_k25"},
    .epsilon_key = "attention.layer_norm_rms_epsilon",
    .rotary = true,
    .layer_config = deepseek::layer_config,
    .forward = deepseek::forward,
    .import_checkpoint = deepseek::import_checkpoint,
    .read_keys = deepseek::read_keys,
    .write_keys = deepseek::write_keys,
    .tidy_gguf = deepseek::tidy_gguf};

}  // namespace lockstep
