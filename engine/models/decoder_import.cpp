// Hugging Face's keys and tensor names for the shared decoder.
#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/models/decoder.h"
#include "engine/models/rearrange.h"

namespace lockstep {
namespace {

/// The RoPE settings of config.json. Transformers 5 has them in `rope_parameters`; before, the base
/// stood apart from `rope_scaling`.
class RopeKeys {
 public:
  explicit RopeKeys(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint),
        group_(checkpoint.has_members("rope_scaling") ? "rope_scaling" : "rope_parameters") {}

  std::string operator()(const std::string& name) const { return group_ + "/" + name; }

  /// For a setting that is no part of a scaling, and so outlasts one that a user has added.
  std::string anywhere(const std::string& name) const {
    for (const std::string& key : {(*this)(name), "rope_parameters/" + name, name}) {
      if (checkpoint_.has_value(key)) {
        return key;
      }
    }
    return (*this)(name);
  }

  std::string type() const {
    // A scaling that a user has added stands beside the saved type, which is "default".
    const bool has_old_name =
        checkpoint_.has_value(group_ + "/type") && !checkpoint_.has_value(group_ + "/rope_type");
    const std::string key = group_ + (has_old_name ? "/type" : "/rope_type");
    if (checkpoint_.has_members(group_) && !checkpoint_.has_value(key) &&
        (!checkpoint_.has_value(group_ + "/rope_theta") ||
         checkpoint_.has_value((*this)("factor")))) {
      checkpoint_.refuse_value(group_, "an object with a rope_type");
    }
    checkpoint_.expect(key, {R"("default")", R"("linear")", R"("llama3")", R"("yarn")"});
    return checkpoint_.text(key, "default");
  }

  /// For this one key, transformers prefers the top level.
  int64_t original_context(int64_t fallback) const {
    const std::string name = "original_max_position_embeddings";
    return checkpoint_.size(name, checkpoint_.size((*this)(name), fallback));
  }

 private:
  const Checkpoint& checkpoint_;
  std::string group_;
};

void import_yarn(const Checkpoint& checkpoint, const RopeKeys& key, ModelConfig& config) {
  RopeScaling& scaling = config.rope_scaling;
  if (checkpoint.mentions(key("truncate")) && !checkpoint.flag(key("truncate"), false)) {
    checkpoint.refuse_value(key("truncate"), "true (nothing else is supported)");
  }
  scaling.kind = RopeScaling::Kind::kYarn;
  scaling.original_context = key.original_context(config.context);
  const auto original = static_cast<float>(scaling.original_context);
  scaling.factor =
      checkpoint.positive(key("factor"), static_cast<float>(config.context) / original);
  scaling.beta_fast = checkpoint.positive(key("beta_fast"), scaling.beta_fast);
  scaling.beta_slow = checkpoint.positive(key("beta_slow"), scaling.beta_slow);

  const float above = checkpoint.real(key("mscale"), 0);
  const float below = checkpoint.real(key("mscale_all_dim"), 0);
  double magnitude = yarn_magnitude(scaling.factor);
  if (checkpoint.has_value(key("attention_factor"))) {
    magnitude = checkpoint.positive(key("attention_factor"));
  } else if (above != 0 && below != 0) {
    magnitude = yarn_magnitude(scaling.factor, above) / yarn_magnitude(scaling.factor, below);
  }
  scaling.attention_factor = static_cast<float>(magnitude / yarn_magnitude(scaling.factor));
  // Model cards have their users add the scaling, and leave the stated context as it was.
  config.context =
      max64(config.context, static_cast<int64_t>(std::min(original * scaling.factor, 0x1p30F)));
}

void import_rope(Checkpoint& checkpoint, ModelConfig& config) {
  const RopeKeys key(checkpoint);
  const std::string type = key.type();
  checkpoint.expect(key.anywhere("partial_rotary_factor"), {"1", "1.0"});
  config.rotary_dim = config.head_dim;
  const std::string base_key = key.anywhere("rope_theta");
  const float top_level_base =
      base_key == key("rope_theta") ? 0 : checkpoint.positive("rope_theta", config.rope_base);
  config.rope_base = checkpoint.positive(base_key, config.rope_base);
  if (top_level_base != 0 && top_level_base != config.rope_base) {
    checkpoint.warn(
        fmt::format("the RoPE base is {}, as in rope_parameters; transformers 5 takes {} instead, "
                    "unless rope_theta is in rope_scaling too",
                    config.rope_base, top_level_base));
  }

  if (type == "linear") {
    config.rope_scaling = {RopeScaling::Kind::kLinear, checkpoint.positive(key("factor"))};
  } else if (type == "yarn") {
    import_yarn(checkpoint, key, config);
  } else if (type == "llama3") {
    const Llama3Scaling scaling{
        .factor = checkpoint.positive(key("factor")),
        .original_context = static_cast<double>(key.original_context(config.context)),
        .beta_fast = checkpoint.positive(key("high_freq_factor")),
        .beta_slow = checkpoint.positive(key("low_freq_factor"))};
    checkpoint.add("rope_freqs.weight", frequency_divisors(rope_table_of(config), scaling));
  }
}

void import_sizes(const Checkpoint& checkpoint, ModelConfig& config) {
  checkpoint.expect("hidden_act", {R"("silu")", R"("swish")"});
  config.layers = checkpoint.size("num_hidden_layers");
  config.hidden_size = checkpoint.size("hidden_size");
  config.intermediate_size = checkpoint.size("intermediate_size");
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

/// Experts are stored one by one, under Mixtral's names or Qwen's, or all in two tensors.
void import_experts(Checkpoint& checkpoint, const ModelConfig& config, const std::string& layer,
                    const std::string& to) {
  const bool mixtral = checkpoint.holds(layer + "block_sparse_moe.gate.weight");
  const std::string from = layer + (mixtral ? "block_sparse_moe." : "mlp.");
  checkpoint.take(from + "gate", to + "ffn_gate_inp");
  if (checkpoint.holds(from + "experts.gate_up_proj")) {
    const auto halves = checkpoint.with_tensor(from + "experts.gate_up_proj", matrix_halves);
    checkpoint.add(to + "ffn_gate_exps.weight", halves[0]);
    checkpoint.add(to + "ffn_up_exps.weight", halves[1]);
    checkpoint.add(to + "ffn_down_exps.weight", checkpoint.extract(from + "experts.down_proj"));
    return;
  }
  constexpr std::array<std::array<const char*, 3>, 3> kNames = {
      {{"gate", "w1", "gate_proj"}, {"up", "w3", "up_proj"}, {"down", "w2", "down_proj"}}};
  for (const auto& [ours, mixtrals, qwens] : kNames) {
    std::vector<TensorSource> matrices;
    for (int64_t expert = 0; expert < config.experts; ++expert) {
      const std::string name =
          fmt::format("{}experts.{}.{}.weight", from, expert, mixtral ? mixtrals : qwens);
      matrices.push_back(checkpoint.with_tensor(name, [&](const TensorSource& matrix) {
        expect_rank("it", matrix.type, 2);
        expect_type("it", matrix.type, matrices.empty() ? matrix.type : matrices.front().type);
        return matrix;
      }));
    }
    checkpoint.add(fmt::format("{}ffn_{}_exps.weight", to, ours), stacked(std::move(matrices)));
  }
}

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
    import_experts(checkpoint, config, from, to);
    return;
  }
  checkpoint.take(from + "mlp.gate_proj", to + "ffn_gate");
  checkpoint.take(from + "mlp.up_proj", to + "ffn_up");
  checkpoint.take(from + "mlp.down_proj", to + "ffn_down");
}

}  // namespace

ModelConfig import_decoder(Checkpoint& checkpoint, ModelConfig config, const DecoderStyle& style) {
  config.architecture = style.architecture;
  import_sizes(checkpoint, config);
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
