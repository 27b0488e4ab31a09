#include "engine/models/forward.h"

#include <utility>

namespace lockstep {

Forward::Forward(const Architecture& architecture, const ModelConfig& config, DType kv_type,
                 WeightCatalogue catalogue)
    : config_(config),
      kv_type_(kv_type),
      catalogue_(std::move(catalogue)),
      inputs_{.tokens = input("tokens", {DType::kI32, {kTokens}}),
              .positions = input("positions", {DType::kI32, {kTokens}}),
              .sequences = input("sequences", {DType::kI32, {kTokens}}),
              .cells = input("cells", {DType::kI32, {kTokens}}),
              .page_table = input("page_table", {DType::kI32, {kSequences, kBlocks}}),
              .output_rows = input("output_rows", {DType::kI32, {kOutputs}})} {
  for (int index = 0; index < config.layers; ++index) {
    layers_.push_back(architecture.layer_config(config, index));
  }
}

ValueId Forward::embed(const std::string& name, int64_t rows, ValueId indices) {
  return apply(name, GetRows{}, {tensor(name + ".weight", {rows, config_.hidden_size}), indices});
}

ValueId Forward::linear(const std::string& name, ValueId x, int64_t output_width) {
  const ValueId matrix = tensor(name + ".weight", {output_width, type_of(x).shape.width()});
  return add_bias(name, apply(name, Matmul{}, {matrix, x}));
}

ValueId Forward::expert_linear(const std::string& name, ValueId x, ValueId routes,
                               int64_t output_width) {
  const ValueId matrices = tensor("ffn_" + name + "_exps.weight",
                                  {config_.experts, output_width, type_of(x).shape.width()});
  return apply("expert_" + name, ExpertMatmul{}, {matrices, x, routes});
}

void Forward::add_rope_tables() {
  for (const LayerConfig& each : layers_) {
    if (!each.rope || find_rope_table(each.rope->table)) {
      continue;
    }
    const RopeTable& table = each.rope->table;
    std::vector<ValueId> operands = {inputs_.positions};
    if (has("rope_freqs.weight")) {
      operands.push_back(tensor("rope_freqs.weight", {table.pairs}));
    }
    const size_t count = rope_tables_.size();
    apply(count == 0 ? "rope_table" : fmt::format("rope_table_{}", count), table, operands);
    rope_tables_.push_back(last_node());
  }
}

ValueId Forward::norm(const std::string& name, const Op& op, ValueId x) {
  const ValueId normed = apply(name, op, {x});
  const ValueId scale = tensor(name + ".weight", {type_of(x).shape.width()});
  return add_bias(name, apply(name + "_scale", Mul{}, {normed, scale}));
}

ValueId Forward::attend(ValueId queries, ValueId keys, ValueId values) {
  const LayerConfig& config = layer_config();
  std::optional<KeyRotation> rotation;
  if (config.rope) {
    const std::optional<NodeId> table = find_rope_table(config.rope->table);
    LOCKSTEP_ASSERT(table.has_value());
    const ValueId angles = output_of(*table);
    queries = apply("rope_q", Rope{config.rope->style}, {queries, angles});
    keys = apply("rope_k", Rope{config.rope->style}, {keys, angles});
    rotation = {*table, last_node()};
  }

  const int64_t heads = config.kv_heads;
  const int64_t head_dim = config.head_dim;
  // A page's keys lie side by side, so that SIMD lanes can run across them.
  const ValueId key_cache =
      transposed(state(qualified("keys"), {kv_type_, {kPages, heads, head_dim, kPageSize}}), 2, 3);
  const ValueId value_cache =
      state(qualified("values"), {kv_type_, {kPages, heads, kPageSize, head_dim}});
  const PagedTensor all_keys = store("cache_k", key_cache, keys);
  const PagedTensor all_values = store("cache_v", value_cache, values);
  state_.kv.push_back({layer(), all_keys, all_values, rotation});

  const Attention attention{.scale = config.attention_scale, .window = config.window};
  return merge_heads(apply("attention", attention,
                           {queries, output_of(all_keys.writer), output_of(all_values.writer),
                            inputs_.positions, inputs_.sequences, inputs_.page_table}));
}

ValueId Forward::finish_layer(ValueId residual, ValueId update) {
  const ValueId output = apply(std::string(kLayerOutputRole), Add{}, {residual, update});
  enter_layer(kNoLayer);
  return output;
}

ValueId Forward::select_outputs(ValueId x) {
  return every_token_ ? x : apply("output_rows", GetRows{}, {x, inputs_.output_rows});
}

ValueId Forward::logits(ValueId x) {
  const std::string name = catalogue_.has("output.weight") ? "output.weight" : "token_embd.weight";
  return apply(std::string(kLogitsRole), Matmul{},
               {tensor(name, {config_.vocabulary, config_.hidden_size}), x});
}

std::string Forward::qualified(const std::string& name) const {
  return layer() == kNoLayer ? name : fmt::format("blk.{}.{}", layer(), name);
}

ValueId Forward::tensor(const std::string& name, const Shape& shape) {
  return weight(qualified(name), {catalogue_.require(qualified(name), shape), shape});
}

ValueId Forward::add_bias(const std::string& name, ValueId x) {
  if (!has(name + ".bias")) {
    return x;
  }
  return apply(name + "_bias", Add{}, {x, tensor(name + ".bias", {type_of(x).shape.width()})});
}

std::optional<NodeId> Forward::find_rope_table(const RopeTable& table) const {
  for (const NodeId node : rope_tables_) {
    if (std::get<RopeTable>(graph().node(node).op) == table) {
      return node;
    }
  }
  return std::nullopt;
}

PagedTensor Forward::store(const std::string& role, ValueId cache, ValueId x) {
  const TensorType type = type_of(apply(role, CacheWrite{}, {cache, x, inputs_.cells}));
  return {type.dtype, type.shape[1], type.shape[3], last_node()};
}

}  // namespace lockstep
