// Records of the ops that read a matrix which all tokens share.
#include <algorithm>
#include <numeric>

#include "harness/ops/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// F32 matrices may be activations too, and so take the case's layout like any other operand.
Operand matrix(const Parameters& parameters, Inputs& inputs) {
  const DType dtype = parse_weight_type(parameters.word("type"));
  return {dtype == DType::kF32 ? kShared : kWeight,
          inputs.weights(dtype, {parameters.count("rows"), parameters.count("width")})};
}

OpInstance matmul(const Parameters& parameters, Inputs& inputs) {
  check_size({inputs.tokens(), parameters.count("rows")});
  return {Matmul{},
          {matrix(parameters, inputs),
           {kPerToken, inputs.activations({inputs.tokens(), parameters.count("width")})}}};
}

OpInstance get_rows(const Parameters& parameters, Inputs& inputs) {
  check_size({inputs.tokens(), parameters.count("width")});
  std::vector<int32_t> rows(inputs.tokens());
  for (int32_t& row : rows) {
    row = static_cast<int32_t>(inputs.random().below(parameters.count("rows")));
  }
  rows.front() = static_cast<int32_t>(parameters.count("rows") - 1);
  return {GetRows{}, {matrix(parameters, inputs), {kPerToken, indices(rows)}}};
}

/// The first mean is of all the rows.
OpInstance mean_rows(const Parameters& parameters, Inputs& inputs) {
  const int64_t rows = parameters.count("rows");
  check_size({inputs.tokens(), parameters.count("width")});
  std::vector<int32_t> firsts = {0};
  std::vector<int32_t> lasts = {static_cast<int32_t>(rows - 1)};
  while (std::ssize(firsts) < inputs.tokens()) {
    lasts.push_back(static_cast<int32_t>(inputs.random().below(rows)));
    firsts.push_back(static_cast<int32_t>(inputs.random().below(lasts.back() + 1)));
  }
  return {MeanRows{},
          {{kShared, inputs.activations({rows, parameters.count("width")})},
           {kPerToken, indices(firsts)},
           {kPerToken, indices(lasts)}}};
}

Parameters mean_rows_parameters(const OpInstance& node, int64_t /*tokens*/) {
  return Parameters().set("width", weight_width(node));
}

void check_spans(const OpInstance& instance) {
  const auto lasts = instance.operands[2].indices();
  check_range("row", lasts, 0, instance.operands[0].shape()[0]);
  for (size_t index = 0; index < lasts.size(); ++index) {
    check_range("first row", instance.operands[1].indices().subspan(index, 1), 0, lasts[index] + 1);
  }
}

/// The terms are the weights, and the activations are ones.
SumProbe probe_matmul(OpInstance& batch, const Element& element) {
  std::ranges::fill(batch.operands[1].tensor.values<float>(), 1.0F);
  TensorType type = batch.operands[0].type();
  type.dtype = is_quantised(type.dtype) ? DType::kF32 : type.dtype;  // As a library gets them.
  const auto set_terms = [type](OpInstance& instance, std::span<const float> terms) {
    instance.operands[0] = {instance.operands[0].kind, Tensor::from_floats(type, terms)};
  };
  const int64_t sums = type.shape[0];
  return {type.shape[1], sums, element.row * sums, element.column, type.dtype, set_terms};
}

void check_rows(const OpInstance& instance) {
  check_range("row", instance.operands[1].indices(), 0, instance.operands[0].shape()[0]);
}

void keep_named_rows(OpInstance& instance) {
  const std::span<int32_t> named = instance.operands[1].tensor.values<int32_t>();
  Operand& table = instance.operands[0];
  const std::vector<int64_t> rows(named.begin(), named.end());
  table = {table.kind, table.read_rows(rows, {std::ssize(rows), table.shape().width()})};
  std::iota(named.begin(), named.end(), 0);
}

}  // namespace

Parameter weight_type_parameter() {
  Parameter type{"type", kWord, "f32"};
  for (const DTypeInfo& dtype : all_dtypes()) {
    if (dtype.encode != nullptr) {
      type.words.emplace_back(dtype.name);
    }
  }
  return type;
}

Parameters weight_parameters(const OpInstance& node, int64_t /*tokens*/) {
  const auto& [dtype, shape] = node.operands[0].type();
  return Parameters()
      .set("type", name_of(dtype))
      .set("rows", shape[shape.rank() - 2])
      .set("width", shape.width());
}

std::vector<OpRecord> matrix_records() {
  const std::vector<Parameter> parameters = {
      weight_type_parameter(), {"rows", kPositive, "67"}, {"width", kPositive, "352"}};
  return {{.op = Matmul::kName,
           .parameters = parameters,
           .make = matmul,
           .parameters_of = weight_parameters,
           .token_axis = all_but_first,
           .value_cost = weight_width,
           .multiplies_by_weight = true,
           .probe_sum = probe_matmul},
          {.op = GetRows::kName,
           .parameters = parameters,
           .make = get_rows,
           .parameters_of = weight_parameters,
           .token_axis = all_but_first,
           .check_indices = check_rows,
           .trim = keep_named_rows},
          {.op = MeanRows::kName,
           .parameters = {parameters[1], parameters[2]},
           .make = mean_rows,
           .parameters_of = mean_rows_parameters,
           .token_axis = all_but_first,
           .check_indices = check_spans}};
}

}  // namespace lockstep
