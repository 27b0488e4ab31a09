// Qwen 3.5 and its successors, dense or with experts. Most layers have a gated delta net, and the
// others gated attention, whose RoPE turns a part of each head.
#include "engine/models/qwen35.h"

#include "engine/models/decoder.h"

namespace lockstep {
namespace qwen35 {
namespace {

/// Each head, scaled to a length of 1. The epsilon is not the model's, in transformers.
ValueId unit_heads(Forward& pass, ValueId heads) {
  const auto width = static_cast<double>(pass.type_of(heads).shape.width());
  heads = pass.apply("ssm_qk_norm", RmsNorm{static_cast<float>(1e-6 / width)}, {heads});
  return pass.apply("ssm_qk_unit", Scale{inverse_root(width)}, {heads});
}

/// The three matmuls of x come early, so that a GPU gives each and what follows it a stream.
ValueId delta_net(Forward& pass, ValueId x) {
  const Recurrence& sizes = pass.config().recurrence;
  const int64_t key_width = sizes.key_heads * sizes.key_dim;
  const int64_t value_width = sizes.heads * sizes.value_dim;
  ValueId mixed = pass.linear("attn_qkv", x, 2 * key_width + value_width);

  ValueId rates = pass.linear("ssm_alpha", x, sizes.heads);
  rates = pass.apply("ssm_dt", Add{}, {rates, pass.tensor("ssm_dt.bias", {sizes.heads})});
  rates = pass.apply("ssm_softplus", Softplus{}, {rates});
  const ValueId log_decays =
      pass.apply("ssm_log_decay", Mul{}, {rates, pass.tensor("ssm_a", {sizes.heads})});
  const ValueId betas =
      pass.apply("ssm_beta_sigmoid", Sigmoid{}, {pass.linear("ssm_beta", x, sizes.heads)});

  mixed = pass.apply("conv_activation", Silu{}, {pass.convolve("ssm_conv1d", mixed)});
  const ValueId both = pass.merge_heads(unit_heads(
      pass, pass.split_heads(pass.columns(mixed, 0, 2 * key_width), 2 * sizes.key_heads)));
  ValueId y =
      pass.recur("delta_net", GatedDeltaNet{inverse_root(static_cast<double>(sizes.key_dim))},
                 {sizes.heads, sizes.key_dim, sizes.value_dim},
                 {pass.split_heads(pass.columns(both, 0, key_width), sizes.key_heads),
                  pass.split_heads(pass.columns(both, key_width, key_width), sizes.key_heads),
                  pass.split_heads(pass.columns(mixed, 2 * key_width, value_width), sizes.heads),
                  log_decays, betas});

  y = pass.merge_heads(pass.scaled_norm("ssm_norm", RmsNorm{pass.config().epsilon}, y));
  const ValueId gate =
      pass.apply("ssm_gate_activation", Silu{}, {pass.linear("attn_gate", x, value_width)});
  return pass.linear("ssm_out", pass.apply("ssm_gated", Mul{}, {gate, y}),
                     pass.config().hidden_size);
}

constexpr DecoderStyle kStyle{.head_norms = true,
                              .gated_attention = true,
                              .ffn_norm = "post_attention_norm",
                              .recurrent_mixer = delta_net};

constexpr Architecture architecture(std::string_view name,
                                    std::array<std::string_view, 5> model_types) noexcept {
  return {.name = name,
          .model_types = model_types,
          .epsilon_key = "attention.layer_norm_rms_epsilon",
          .rotary = true,
          .layer_config = decoder_layer<kStyle>,
          .forward = decoder_forward<kStyle>,
          .import_checkpoint = import_checkpoint,
          .read_keys = read_keys,
          .write_keys = write_keys,
          .tidy_gguf = tidy_gguf};
}

}  // namespace
}  // namespace qwen35

constinit const Architecture kQwen35 = qwen35::architecture("qwen35", {"qwen3_5", "qwen3_5_text"});
constinit const Architecture kQwen35Moe =
    qwen35::architecture("qwen35moe", {"qwen3_5_moe", "qwen3_5_moe_text"});

}  // namespace lockstep
