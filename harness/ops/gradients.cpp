// Records of the loss, and of the backward ops that sum across rows.
#include <algorithm>

#include "engine/base/portable.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// The first token has the last target, and every fifth has none.
OpInstance cross_entropy(const Parameters& parameters, Inputs& inputs) {
  const int64_t width = parameters.count("width");
  Tensor logits = inputs.activations({inputs.tokens(), width});
  std::vector<int32_t> targets(inputs.tokens(), static_cast<int32_t>(width - 1));
  for (size_t token = 1; token < targets.size(); ++token) {
    targets[token] = token % 5 == 3 ? CrossEntropy::kNoTarget
                                    : static_cast<int32_t>(inputs.random().below(width));
  }
  return {CrossEntropy{}, {{kPerToken, std::move(logits)}, {kPerToken, indices(targets)}}};
}

OpInstance cross_entropy_back(const Parameters& parameters, Inputs& inputs) {
  std::vector<Operand> operands = cross_entropy(parameters, inputs).operands;
  operands.insert(operands.begin(), {kPerToken, inputs.normal({inputs.tokens(), 1})});
  return {CrossEntropyBack{}, std::move(operands)};
}

/// With skewed indices, half the tokens are among the last eight rows.
OpInstance get_rows_back(const Parameters& parameters, Inputs& inputs) {
  const int64_t rows = parameters.count("rows");
  check_size({rows, parameters.count("width")});
  Tensor gradient = inputs.activations({inputs.tokens(), parameters.count("width")});
  std::vector<int32_t> named(inputs.tokens());
  for (int32_t& row : named) {
    const bool common = parameters.word("indices") == "skewed" && inputs.random().below(2) == 0;
    row = static_cast<int32_t>(rows - 1 - inputs.random().below(common ? min64(rows, 8) : rows));
  }
  return {GetRowsBack{rows}, {{kShared, std::move(gradient)}, {kShared, indices(named)}}};
}

/// "row", "column" and "heads" undo those of `add`. "groups" sums the heads of each KV head, and
/// "tokens" those of all the tokens.
OpInstance broadcast_back(const Parameters& parameters, Inputs& inputs) {
  constexpr int64_t kKept = BroadcastBack::kKept;
  const int64_t kv_heads = parameters.count("kv_heads");
  const std::map<std::string, Shape> extents = {{"row", {1, 1, kKept}},
                                                {"tokens", {1, kv_heads, kKept}},
                                                {"column", {kKept, kKept, 1}},
                                                {"heads", {kKept, 1, kKept}},
                                                {"groups", {kKept, kv_heads, kKept}},
                                                {"all", {1, 1, 1}}};
  const BroadcastBack op{extents.at(parameters.word("broadcast"))};
  const Shape shape = {inputs.tokens(), parameters.count("heads"), parameters.count("width")};
  return {op, {{op.extents[0] == kKept ? kPerToken : kShared, inputs.activations(shape)}}};
}

bool is_matmul_gradient(const Parameters& parameters) {
  return parameters.word("form") == "weights" || parameters.word("form") == "inputs";
}

/// The two gradients of a matmul whose weight is [rows, width].
OpInstance matmul_gradient(const Parameters& parameters, Inputs& inputs) {
  const int64_t rows = parameters.count("rows");
  const int64_t width = parameters.count("width");
  Tensor gradient = inputs.activations({inputs.tokens(), rows});
  if (parameters.word("form") == "weights") {
    check_size({rows, width});
    return {OutProd{},
            {{kShared, std::move(gradient)}, {kShared, inputs.normal({inputs.tokens(), width})}}};
  }
  check_size({inputs.tokens(), width});
  const DType dtype = parse_weight_type(parameters.word("type"));
  return {OutProd{.first_transposed = true},
          {{kPerToken, std::move(gradient)},
           {dtype == DType::kF32 ? kShared : kWeight, inputs.weights(dtype, {rows, width})}}};
}

/// With outer axes, the case's tokens are the first. In the form "grouped", two share each matrix
/// of the second operand along that axis too.
OpInstance out_prod(const Parameters& parameters, Inputs& inputs) {
  const std::string& form = parameters.word("form");
  const std::string& transposed = parameters.word("transposed");
  if (form != "inputs" && parameters.word("type") != "f32") {
    refuse(R"(only the form "inputs" has a weight, whose type may be another than f32)");
  }
  if (is_matmul_gradient(parameters)) {
    if (transposed != "neither") {
      refuse(R"(the form "{}" settles which operand is transposed)", form);
    }
    return matmul_gradient(parameters, inputs);
  }
  const OutProd op{transposed == "first" || transposed == "both",
                   transposed == "second" || transposed == "both"};
  const auto shape = [&](int64_t outer, const char* heads, const char* extent, bool is_transposed) {
    const int64_t terms = parameters.count("terms");
    const int64_t count = parameters.count(extent);
    return Shape{outer, parameters.count(heads), is_transposed ? count : terms,
                 is_transposed ? terms : count};
  };
  const int64_t outer = (form == "grouped" ? 2 : 1) * inputs.tokens();
  check_size(
      {outer, parameters.count("heads"), parameters.count("rows"), parameters.count("width")});
  Tensor first = inputs.activations(shape(outer, "heads", "rows", op.first_transposed));
  Tensor second = inputs.normal(
      shape(form == "shared" ? 1 : inputs.tokens(), "kv_heads", "width", op.second_transposed));
  return {op,
          {{form == "grouped" ? kShared : kPerToken, std::move(first)},
           {form == "heads" ? kPerToken : kShared, std::move(second)}}};
}

double out_prod_steps(const Parameters& parameters, int64_t /*tokens*/) {
  return is_matmul_gradient(parameters) ? parameters.product({"rows", "width"})
                                        : parameters.product({"rows", "width", "terms", "heads"});
}

void check_targets(const OpInstance& instance) {
  check_range("target", instance.operands.back().indices(), CrossEntropy::kNoTarget,
              instance.operands.end()[-2].shape().width());
}

void check_named_rows(const OpInstance& instance) {
  check_range("row", instance.operands[1].indices(), 0, std::get<GetRowsBack>(instance.op).rows);
}

TokenAxis no_operand(const OpInstance& /*instance*/, size_t /*operand*/) {
  return TokenAxis::kNo;
}

TokenAxis if_tokens_are_kept(const OpInstance& instance, size_t /*operand*/) {
  const bool kept = std::get<BroadcastBack>(instance.op).extents[0] == BroadcastBack::kKept;
  return kept && !instance.is_whole() ? TokenAxis::kYes : TokenAxis::kNo;
}

/// A batch may cut the first operand only if its first axis is also the output's.
TokenAxis out_prod_token_axis(const OpInstance& instance, size_t operand) {
  const Shape& first = instance.operands[0].shape();
  const Shape& second = instance.operands[1].shape();
  const bool can_be_cut = first.rank() == 2 ? std::get<OutProd>(instance.op).first_transposed
                                            : second[0] == 1 || second[0] == first[0];
  if (instance.is_whole() || !can_be_cut) {
    return TokenAxis::kNo;
  }
  if (operand == 0) {
    return TokenAxis::kYes;
  }
  return second.rank() > 2 ? TokenAxis::kUnlessBroadcast : TokenAxis::kNo;
}

int64_t out_prod_terms(const OpInstance& instance) {
  const Shape& first = instance.operands[0].shape();
  return first[first.rank() - (std::get<OutProd>(instance.op).first_transposed ? 1 : 2)];
}

/// The terms are those of the second operand, in each of its matrices, and the first is ones.
SumProbe probe_out_prod(OpInstance& batch, const Element& element) {
  std::ranges::fill(batch.operands[0].tensor.values<float>(), 1.0F);
  const bool transposed = std::get<OutProd>(batch.op).second_transposed;
  const TensorType type = batch.operands[1].type();
  const int64_t sums = batch.output_type().shape.width();
  const int64_t count = out_prod_terms(batch);
  const auto set_terms = [=](OpInstance& instance, std::span<const float> terms) {
    std::vector<float> values(type.shape.elements());
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const int64_t at = index % (sums * count);
      values[index] = terms[transposed ? at : at % sums * count + at / sums];
    }
    Operand& second = instance.operands[1];
    second = {second.kind, Tensor::from_floats(type, values), second.pitch};
  };
  const int64_t first_value = element.row * batch.width() + element.column / sums * sums;
  return {count, sums, first_value, element.column % sums, type.dtype, set_terms};
}

}  // namespace

std::vector<OpRecord> gradient_records() {
  const Parameter width{"width", kPositive, "301"};
  const Parameter rows{"rows", kPositive, "67"};
  const Parameter heads{"heads", kPositive, "4"};
  const Parameter kv_heads{"kv_heads", kPositive, "2"};
  return {
      {.op = CrossEntropy::kName,
       .parameters = {width},
       .make = cross_entropy,
       .check_indices = check_targets},
      {.op = CrossEntropyBack::kName,
       .parameters = {width},
       .make = cross_entropy_back,
       .check_indices = check_targets},
      {.op = GetRowsBack::kName,
       .parameters = {rows, width, {"indices", kWord, "skewed", {"skewed", "even"}}},
       .make = get_rows_back,
       .token_axis = no_operand,
       .check_indices = check_named_rows},
      {.op = BroadcastBack::kName,
       .parameters =
           {{"broadcast", kWord, "row", {"row", "tokens", "column", "heads", "groups", "all"}},
            width,
            heads,
            kv_heads},
       .make = broadcast_back,
       .token_axis = if_tokens_are_kept},
      {.op = OutProd::kName,
       .parameters =
           {{"form", kWord, "inputs", {"inputs", "weights", "heads", "shared", "grouped"}},
            {"type", kWord, "f32", {"f32", "f16", "bf16"}},
            {"transposed", kWord, "neither", {"neither", "first", "second", "both"}},
            rows,
            width,
            {"terms", kPositive, "70"},
            heads,
            kv_heads},
       .make = out_prod,
       .steps_per_token = out_prod_steps,
       .token_axis = out_prod_token_axis,
       .value_cost = out_prod_terms,
       .probe_sum = probe_out_prod},
  };
}

}  // namespace lockstep
