// Hugging Face's keys and tensor names for the shared decoder.
#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/models/decoder.h"
#include "engine/models/layer_import.h"
#include "engine/models/rearrange.h"
#include "engine/models/rope_import.h"

namespace lockstep {
namespace {

void import_layer(Checkpoint& checkpoint, const ModelConfig& config, const DecoderStyle& style,
                  int64_t layer) {
  const std::string from = fmt::format("layers.{}.", layer);
  const std::string to = fmt::format("blk.{}.", layer);
  const auto reorder = [&](const TensorSource& tensor) {
    return style.rope == RopeStyle::kAdjacent ? adjacent_pairs(tensor, config.head_dim) : tensor;
  };
  checkpoint.take(from + "input_layernorm", to + "attn_norm");
  checkpoint.take(from + "self_attn.q_proj", to + "attn_q", reorder);
  checkpoint.take(from + "self_attn.k_proj", to + "attn_k", reorder);
  checkpoint.take(from + "self_attn.v_proj", to + "attn_v");
  checkpoint.take(from + "self_attn.o_proj", to + "attn_output");
  if (style.head_norms) {
    checkpoint.take(from + "self_attn.q_norm", to + "attn_q_norm");
    checkpoint.take(from + "self_attn.k_norm", to + "attn_k_norm");
  }
  checkpoint.take(from + "post_attention_layernorm", to + "ffn_norm");
  if (config.experts > 0 && !checkpoint.lists("mlp_only_layers", std::to_string(layer)) &&
      (layer + 1) % checkpoint.size("decoder_sparse_step", 1) == 0) {
    const std::string block =
        checkpoint.holds(from + "block_sparse_moe.gate.weight") ? "block_sparse_moe." : "mlp.";
    checkpoint.take(from + block + "gate", to + "ffn_gate_inp");
    import_experts(checkpoint, config, layer, block);
  } else {
    import_gated_network(checkpoint, layer);
  }
}

}  // namespace

void import_decoder_sizes(const Checkpoint& checkpoint, ModelConfig& config) {
  checkpoint.expect("hidden_act", {R"("silu")", R"("swish")"});
  config.layers = checkpoint.size("num_hidden_layers");
  config.hidden_size = checkpoint.size("hidden_size");
  config.intermediate_size = config.intermediate_size > 0
                                 ? checkpoint.size("intermediate_size", config.intermediate_size)
                                 : checkpoint.size("intermediate_size");
  config.heads = checkpoint.size("num_attention_heads");
  const bool assumed = config.kv_heads > 0 && !checkpoint.mentions("num_key_value_heads");
  config.kv_heads =
      checkpoint.size("num_key_value_heads", assumed ? config.kv_heads : config.heads);
  config.head_dim = checkpoint.size("head_dim", config.head_dim > 0
                                                    ? config.head_dim
                                                    : max64(config.hidden_size / config.heads, 1));
  config.vocabulary = checkpoint.size("vocab_size");
  config.context = checkpoint.size("max_position_embeddings", config.context);
  config.epsilon = checkpoint.real("rms_norm_eps", config.epsilon);
  if (config.experts > 0) {
    config.experts =
        checkpoint.size("num_experts", checkpoint.size("num_local_experts", config.experts));
    config.chosen_experts = checkpoint.size("num_experts_per_tok", config.chosen_experts);
    config.expert_intermediate_size =
        checkpoint.size("moe_intermediate_size", config.expert_intermediate_size > 0
                                                     ? config.expert_intermediate_size
                                                     : config.intermediate_size);
  }
}

ModelConfig import_decoder(Checkpoint& checkpoint, ModelConfig config, const DecoderStyle& style) {
  config.architecture = style.architecture;
  import_decoder_sizes(checkpoint, config);
  import_rope(checkpoint, config);
  checkpoint.take_embedding("embed_tokens", false);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_layer(checkpoint, config, style, layer);
  }
  checkpoint.take("norm", "output_norm");
  checkpoint.take_output(false);
  return config;
}

}  // namespace lockstep
