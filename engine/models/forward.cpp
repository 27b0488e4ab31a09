#include "engine/models/forward.h"

#include <cmath>
#include <utility>

namespace lockstep {

Forward::Forward(const ModelConfig& config, DType kv_type, WeightCatalogue catalogue)
    : config_(config),
      kv_type_(kv_type),
      catalogue_(std::move(catalogue)),
      inputs_{.tokens = input("tokens", {DType::kI32, {kTokens}}),
              .positions = input("positions", {DType::kI32, {kTokens}}),
              .sequences = input("sequences", {DType::kI32, {kTokens}}),
              .cells = input("cells", {DType::kI32, {kTokens}}),
              .page_table = input("page_table", {DType::kI32, {kSequences, kBlocks}}),
              .output_rows = input("output_rows", {DType::kI32, {kOutputs}})} {}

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

ValueId Forward::rotations() {
  const RopeTable table = rope_table_of(config_);
  std::vector<ValueId> operands = {inputs_.positions};
  if (has("rope_freqs.weight")) {
    operands.push_back(tensor("rope_freqs.weight", {table.pairs}));
  }
  return apply("rope_table", table, operands);
}

ValueId Forward::norm(const std::string& name, const Op& op, ValueId x) {
  const ValueId normed = apply(name, op, {x});
  const ValueId scale = tensor(name + ".weight", {type_of(x).shape.width()});
  return add_bias(name, apply(name + "_scale", Mul{}, {normed, scale}));
}

ValueId Forward::attend(ValueId queries, ValueId keys, ValueId values) {
  const int64_t heads = config_.kv_heads;
  const int64_t width = config_.head_dim;
  // A page's keys lie side by side, so that lanes can run across them.
  const ValueId key_cache =
      transposed(state(qualified("keys"), {kv_type_, {kPages, heads, width, kPageSize}}), 2, 3);
  const ValueId value_cache =
      state(qualified("values"), {kv_type_, {kPages, heads, kPageSize, width}});
  const ValueId all_keys = apply("cache_k", CacheWrite{}, {key_cache, keys, inputs_.cells});
  const ValueId all_values = apply("cache_v", CacheWrite{}, {value_cache, values, inputs_.cells});
  const Attention attention{.scale = static_cast<float>(1 / std::sqrt(static_cast<double>(width))),
                            .window = config_.window};
  return merge_heads(apply(
      "attention", attention,
      {queries, all_keys, all_values, inputs_.positions, inputs_.sequences, inputs_.page_table}));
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

}  // namespace lockstep
