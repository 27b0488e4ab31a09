#include "engine/models/layer_import.h"

#include <array>

#include "engine/models/rearrange.h"
#include "engine/ops/expect.h"

namespace lockstep {

void import_experts(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer,
                    const std::string& block) {
  const std::string from = fmt::format("layers.{}.{}", layer, block);
  const std::string to = fmt::format("blk.{}.", layer);
  const bool is_numbered = checkpoint.holds(from + "experts.0.w1.weight");
  if (checkpoint.holds(from + "experts.gate_up_proj")) {
    const auto halves = checkpoint.with_tensor(from + "experts.gate_up_proj", matrix_halves);
    checkpoint.add(to + "ffn_gate_exps.weight", halves[0]);
    checkpoint.add(to + "ffn_up_exps.weight", halves[1]);
    checkpoint.add(to + "ffn_down_exps.weight", checkpoint.extract(from + "experts.down_proj"));
    return;
  }
  constexpr std::array<std::array<const char*, 3>, 3> kNames = {
      {{"gate", "w1", "gate_proj"}, {"up", "w3", "up_proj"}, {"down", "w2", "down_proj"}}};
  for (const auto& [ours, numbered, usual] : kNames) {
    std::vector<TensorSource> matrices;
    for (int64_t expert = 0; expert < config.experts; ++expert) {
      const std::string name =
          fmt::format("{}experts.{}.{}.weight", from, expert, is_numbered ? numbered : usual);
      matrices.push_back(checkpoint.with_tensor(name, [&](const TensorSource& matrix) {
        expect_rank("it", matrix.type, 2);
        expect_type("it", matrix.type, matrices.empty() ? matrix.type : matrices.front().type);
        return matrix;
      }));
    }
    checkpoint.add(fmt::format("{}ffn_{}_exps.weight", to, ours), stacked(std::move(matrices)));
  }
}

void import_projections(Checkpoint& checkpoint, int64_t layer) {
  checkpoint.take_in_layer(layer, {{"self_attn.q_proj", "attn_q"},
                                   {"self_attn.k_proj", "attn_k"},
                                   {"self_attn.v_proj", "attn_v"},
                                   {"self_attn.o_proj", "attn_output"}});
}

void import_gated_network(Checkpoint& checkpoint, int64_t layer) {
  checkpoint.take_in_layer(
      layer,
      {{"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"}});
}

std::string import_layer_pattern(const Checkpoint& checkpoint, int64_t layers,
                                 const std::string& recurrent,
                                 const std::function<bool(int64_t)>& has_attention) {
  if (layers > ModelConfig::kMostLayers) {
    checkpoint.refuse_value("num_hidden_layers",
                            fmt::format("at most {}", ModelConfig::kMostLayers));
  }
  checkpoint.expect_each("layer_types", {R"("full_attention")", '"' + recurrent + '"'});
  const std::vector<std::string> types = checkpoint.texts("layer_types");
  if (checkpoint.has_value("layer_types") && std::ssize(types) != layers) {
    checkpoint.refuse_value("layer_types", fmt::format("a type for each of {} layers", layers));
  }
  return layer_pattern(layers, [&](int64_t layer) {
    return types.empty() ? has_attention(layer) : types[layer] != recurrent;
  });
}

TensorSource convolution_taps(const TensorSource& stored) {
  const Shape& shape = stored.type.shape;
  if (shape.rank() != 3 || shape[1] != 1) {
    refuse("{} is not a depthwise convolution", stored.type.to_string());
  }
  return {{stored.type.dtype, {shape[0], shape[2]}}, stored.read_rows};
}

}  // namespace lockstep
