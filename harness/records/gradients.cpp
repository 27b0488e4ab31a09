// Records of the loss, and of the backward ops that sum across rows.
#include "harness/records/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// The first token has the last target, and every fifth has none.
Problem cross_entropy(const Parameters& parameters, Inputs& inputs) {
  const int64_t width = parameters.count("width");
  Tensor logits = inputs.activations({inputs.tokens(), width});
  std::vector<int32_t> targets(inputs.tokens(), static_cast<int32_t>(width - 1));
  for (size_t token = 1; token < targets.size(); ++token) {
    targets[token] = token % 5 == 3 ? CrossEntropy::kNoTarget
                                    : static_cast<int32_t>(inputs.random().below(width));
  }
  return {CrossEntropy{}, {{kPerToken, std::move(logits)}, {kPerToken, indices(targets)}}};
}

Problem cross_entropy_back(const Parameters& parameters, Inputs& inputs) {
  std::vector<Operand> operands = cross_entropy(parameters, inputs).operands;
  operands.insert(operands.begin(), {kPerToken, inputs.normal({inputs.tokens(), 1})});
  return {CrossEntropyBack{}, std::move(operands)};
}

/// With skewed indices, half the tokens are among the last eight rows.
Problem get_rows_back(const Parameters& parameters, Inputs& inputs) {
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
Problem broadcast_back(const Parameters& parameters, Inputs& inputs) {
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
Problem matmul_gradient(const Parameters& parameters, Inputs& inputs) {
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
Problem out_prod(const Parameters& parameters, Inputs& inputs) {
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
  const auto shape = [&](int64_t outer, const char* heads, const char* extent, bool turned) {
    const int64_t terms = parameters.count("terms");
    const int64_t count = parameters.count(extent);
    return Shape{outer, parameters.count(heads), turned ? count : terms, turned ? terms : count};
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

}  // namespace

std::vector<Record> gradient_records() {
  const Parameter width{"width", kPositive, "301"};
  const Parameter rows{"rows", kPositive, "67"};
  const Parameter heads{"heads", kPositive, "4"};
  const Parameter kv_heads{"kv_heads", kPositive, "2"};
  return {
      {CrossEntropy::kName, {width}, cross_entropy},
      {CrossEntropyBack::kName, {width}, cross_entropy_back},
      {GetRowsBack::kName,
       {rows, width, {"indices", kWord, "skewed", {"skewed", "even"}}},
       get_rows_back},
      {BroadcastBack::kName,
       {{"broadcast", kWord, "row", {"row", "tokens", "column", "heads", "groups", "all"}},
        width,
        heads,
        kv_heads},
       broadcast_back},
      {OutProd::kName,
       {{"form", kWord, "inputs", {"inputs", "weights", "heads", "shared", "grouped"}},
        {"type", kWord, "f32", {"f32", "f16", "bf16"}},
        {"transposed", kWord, "neither", {"neither", "first", "second", "both"}},
        rows,
        width,
        {"terms", kPositive, "70"},
        heads,
        kv_heads},
       out_prod,
       out_prod_steps},
  };
}

}  // namespace lockstep
