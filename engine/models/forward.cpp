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
  if (config.is_encoder()) {
    inputs_.encoder = {.token_types = input("token_type_ids", {DType::kI32, {kTokens}}),
                       .last_positions = input("last_positions", {DType::kI32, {kTokens}}),
                       .first_rows = input("first_rows", {DType::kI32, {kOutputs}})};
  }
  for (int index = 0; index < config.layers; ++index) {
    layers_.push_back(architecture.layer_config(config, index));
  }
}

ValueId Forward::embed(const std::string& name, int64_t rows, ValueId indices, int64_t width) {
  return apply(
      name, GetRows{},
      {tensor(name + ".weight", {rows, width > 0 ? width : config_.hidden_size}), indices});
}

ValueId Forward::linear(const std::string& name, ValueId x, int64_t output_width) {
  const ValueId matrix = tensor(name + ".weight", {output_width, type_of(x).shape.width()});
  return add_bias(name, apply(name, Matmul{}, {matrix, x}));
}

ValueId Forward::expert_linear(const std::string& name, ValueId x, ValueId routes,
                               int64_t output_width) {
  const std::string stem = "ffn_" + name + "_exps";
  const ValueId matrices =
      tensor(stem + ".weight", {config_.experts, output_width, type_of(x).shape.width()});
  const ValueId y = apply("expert_" + name, ExpertMatmul{}, {matrices, x, routes});
  if (!has(stem + ".bias")) {
    return y;
  }
  const ValueId biases = tensor(stem + ".bias", {config_.experts, output_width});
  return apply("expert_" + name + "_bias", ExpertBias{}, {y, biases, routes});
}

void Forward::add_rope_tables() {
  add_rope_tables("rope_table", inputs_.positions);
}

void Forward::add_rope_tables(const std::string& role, ValueId positions) {
  rope_tables_.clear();
  for (const LayerConfig& each : layers_) {
    if (!each.rope || find_rope_table(*each.rope)) {
      continue;
    }
    const RopeTable& table = each.rope->table;
    std::vector<ValueId> operands = {positions};
    if (divides(*each.rope)) {
      operands.push_back(tensor("rope_freqs.weight", {table.pairs}));
    }
    const size_t count = rope_tables_.size();
    apply(count == 0 ? role : fmt::format("{}_{}", role, count), table, operands);
    rope_tables_.push_back(last_node());
  }
}

ValueId Forward::scaled_norm(const std::string& name, const Op& op, ValueId x) {
  const ValueId normed = apply(name, op, {x});
  const ValueId scale = tensor(name + ".weight", {type_of(x).shape.width()});
  return apply(name + "_scale", Mul{}, {normed, scale});
}

ValueId Forward::attend(ValueId queries, ValueId keys, ValueId values) {
  const LayerConfig& config = layer_config();
  queries = rotate("rope_q", queries);
  keys = rotate("rope_k", keys);
  std::optional<KeyRotation> rotation;
  if (const std::optional<NodeId> table =
          config.rope ? find_rope_table(*config.rope) : std::nullopt) {
    rotation = {*table, last_node()};
  }

  const int64_t pages = paging().cells == inputs_.cells ? kPages : kWindowPages;
  const int64_t heads = config.kv_heads;
  // A page's keys lie side by side, so that SIMD lanes can run across them.
  const ValueId key_cache = transposed(
      state(qualified("keys"), {kv_type_, {pages, heads, config.head_dim, kPageSize}}), 2, 3);
  const ValueId value_cache = state(
      qualified("values"), {kv_type_, {pages, heads, kPageSize, type_of(values).shape.width()}});
  const PagedTensor all_keys = store("cache_k", key_cache, keys);
  const PagedTensor all_values = store("cache_v", value_cache, values);
  return attend_over(state_.kv.emplace_back(KvState{layer(), all_keys, all_values, rotation}),
                     queries);
}

ValueId Forward::attend(ValueId queries) {
  const KvState& source = state_.kv[state_.kv_index(layer_config().kv_source.value_or(kNoLayer))];
  return attend_over(source, rotate("rope_q", queries));
}

ValueId Forward::attend_over(const KvState& state, ValueId queries) {
  const LayerConfig& config = layer_config();
  // In an encoder each token sees what the last of its sequence does.
  const auto [positions, sequences] = inputs_.of_outputs.value_or(ModelInputs::OfOutputs{
      inputs_.encoder ? inputs_.encoder->last_positions : inputs_.positions, inputs_.sequences});
  std::vector<ValueId> operands = {
      queries,   output_of(state.keys.writer), output_of(state.values.writer), positions,
      sequences, paging().page_table};
  if (config.has_sinks) {
    operands.push_back(tensor("attn_sinks.weight", {config.heads}));
  }
  const Attention attention{.scale = config.attention_scale, .window = config.window};
  return merge_heads(apply("attention", attention, operands));
}

ValueId Forward::recur(const std::string& role, const Op& op, const Shape& state_shape,
                       std::vector<ValueId> operands) {
  Shape all = {kSequences};
  for (int axis = 0; axis < state_shape.rank(); ++axis) {
    all.push_back(state_shape[axis]);
  }
  operands.insert(operands.begin(), state(qualified(role + "_state"), {DType::kF32, all}));
  operands.insert(operands.end(), {inputs_.positions, inputs_.sequences});
  const ValueId result = apply(role, op, operands);
  state_.recurrent.push_back({layer(), {DType::kF32, state_shape}, last_node()});
  return result;
}

ValueId Forward::convolve(const std::string& name, ValueId x) {
  const int64_t channels = type_of(x).shape.width();
  const int64_t taps = config_.recurrence.taps;
  return recur("conv", CausalConv{}, {taps - 1, channels},
               {x, tensor(name + ".weight", {channels, taps})});
}

ValueId Forward::finish_layer(ValueId residual, ValueId update, const Op& op) {
  const ValueId output = apply(std::string(kLayerOutputRole), op, {residual, update});
  enter_layer(kNoLayer);
  return output;
}

ValueId Forward::select_outputs(ValueId x, const std::string& role) {
  return every_token_ || type_of(x).shape[0] == kOutputs
             ? x
             : apply(role, GetRows{}, {x, inputs_.output_rows});
}

void Forward::attend_for_outputs() {
  if (!every_token_) {
    const TensorType type = type_of(inputs_.output_rows);
    inputs_.of_outputs = {input("output_positions", type), input("output_sequences", type)};
    add_rope_tables("output_rope_table", inputs_.of_outputs->positions);
  }
}

ValueId Forward::logits(ValueId x) {
  const std::string name = catalogue_.has("output.weight") ? "output.weight" : "token_embd.weight";
  const ValueId matrix = tensor(name, {config_.vocabulary, config_.hidden_size});
  if (config_.logit_softcap == 0) {
    return apply(std::string(kLogitsRole), Matmul{}, {matrix, x});
  }
  return apply(std::string(kLogitsRole), Softcap{config_.logit_softcap},
               {apply("output", Matmul{}, {matrix, x})});
}

ValueId Forward::embeddings(ValueId x) {
  LOCKSTEP_ASSERT(inputs_.encoder.has_value());
  const Encoder& encoder = config_.encoder;
  const std::string role(encoder.normalise ? "pooling" : kEmbeddingsRole);
  const ValueId firsts = inputs_.encoder->first_rows;
  const ValueId lasts = inputs_.output_rows;
  x = encoder.pooling == Pooling::kMean
          ? apply(role, MeanRows{}, {x, firsts, lasts})
          : apply(role, GetRows{}, {x, encoder.pooling == Pooling::kFirst ? firsts : lasts});
  if (!encoder.normalise) {
    return x;
  }
  // As in PyTorch, no vector counts as shorter than 1e-12.
  const auto width = static_cast<double>(config_.hidden_size);
  x = apply("pooling_norm", RmsNorm{static_cast<float>(1e-24 / width)}, {x});
  return apply(std::string(kEmbeddingsRole), Scale{inverse_root(width)}, {x});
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

bool Forward::divides(const LayerRope& rope) const {
  return rope.takes_divisors && catalogue_.has("rope_freqs.weight");
}

std::optional<NodeId> Forward::find_rope_table(const LayerRope& rope) const {
  for (const NodeId node : rope_tables_) {
    const Node& table = graph().node(node);
    if (std::get<RopeTable>(table.op) == rope.table && (table.inputs.size() > 1) == divides(rope)) {
      return node;
    }
  }
  return std::nullopt;
}

ValueId Forward::rotate(const std::string& role, ValueId x) {
  const std::optional<LayerRope>& rope = layer_config().rope;
  if (!rope) {
    return x;
  }
  const std::optional<NodeId> table = find_rope_table(*rope);
  LOCKSTEP_ASSERT(table.has_value());
  return apply(role, Rope{rope->style}, {x, output_of(*table)});
}

ModelInputs::Window Forward::paging() {
  if (layer_config().window == 0 || every_token_) {
    return {inputs_.cells, inputs_.page_table};
  }
  if (!inputs_.window) {
    inputs_.window = {input("window_cells", type_of(inputs_.cells)),
                      input("window_page_table", type_of(inputs_.page_table))};
  }
  return *inputs_.window;
}

PagedTensor Forward::store(const std::string& role, ValueId cache, ValueId x) {
  const TensorType type = type_of(apply(role, CacheWrite{}, {cache, x, paging().cells}));
  return {type.dtype, type.shape[1], type.shape[3], last_node()};
}

}  // namespace lockstep
