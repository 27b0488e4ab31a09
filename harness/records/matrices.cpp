// Records of the ops that read a weight matrix.
#include "harness/records/record.h"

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

Problem matmul(const Parameters& parameters, Inputs& inputs) {
  check_size({inputs.tokens(), parameters.count("rows")});
  return {Matmul{},
          {matrix(parameters, inputs),
           {kPerToken, inputs.activations({inputs.tokens(), parameters.count("width")})}}};
}

Problem get_rows(const Parameters& parameters, Inputs& inputs) {
  check_size({inputs.tokens(), parameters.count("width")});
  std::vector<int32_t> rows(inputs.tokens());
  for (int32_t& row : rows) {
    row = static_cast<int32_t>(inputs.random().below(parameters.count("rows")));
  }
  rows.front() = static_cast<int32_t>(parameters.count("rows") - 1);
  return {GetRows{}, {matrix(parameters, inputs), {kPerToken, indices(rows)}}};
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

std::vector<Record> matrix_records() {
  const std::vector<Parameter> parameters = {
      weight_type_parameter(), {"rows", kPositive, "67"}, {"width", kPositive, "352"}};
  return {{Matmul::kName, parameters, matmul}, {GetRows::kName, parameters, get_rows}};
}

}  // namespace lockstep
