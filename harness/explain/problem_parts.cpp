#include "harness/explain/problem_parts.h"

#include <cmath>
#include <cstring>
#include <numeric>

namespace lockstep {

Tensor take_rows(const Tensor& tensor, std::span<const int64_t> rows) {
  TensorType type = tensor.type();
  const int64_t row_bytes = type.bytes() / type.shape[0];
  type.shape[0] = std::ssize(rows);
  Tensor taken(type);
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    std::memcpy(taken.data() + index * row_bytes, &tensor.bytes()[rows[index] * row_bytes],
                row_bytes);
  }
  return taken;
}

Problem with_tokens(const Problem& problem, std::span<const int64_t> tokens,
                    std::span<const int64_t> weight_rows, bool trim_table) {
  std::vector<int64_t> table_rows;
  if (trim_table && std::holds_alternative<GetRows>(problem.op)) {
    for (const int64_t token : tokens) {
      table_rows.push_back(problem.operands[1].tensor.values<int32_t>()[token]);
    }
    weight_rows = table_rows;
  }
  Problem part{
      .op = problem.op, .role = problem.role, .layer = problem.layer, .depth = problem.depth};
  for (const Operand& operand : problem.operands) {
    const bool per_token = operand.kind == Operand::Kind::kPerToken;
    const std::span<const int64_t> rows = per_token ? tokens : weight_rows;
    part.operands.push_back({operand.kind,
                             rows.empty() ? operand.tensor : take_rows(operand.tensor, rows),
                             operand.pitch});
  }
  if (!table_rows.empty()) {
    const std::span<int32_t> rows = part.operands[1].tensor.values<int32_t>();
    std::iota(rows.begin(), rows.end(), 0);
  }
  return part;
}

Problem randomised(Problem problem) {
  math::Random random(0, problem.node().name());
  for (Operand& operand : problem.operands) {
    const TensorType type = operand.tensor.type();
    const bool is_cache = type.shape.rank() == 4;
    const bool is_routes =
        std::holds_alternative<ExpertMatmul>(problem.op) && &operand == &problem.operands.back();
    if (type.dtype != DType::kI32 && !is_routes &&
        (is_cache || operand.kind == Operand::Kind::kPerToken || is_whole(problem))) {
      std::vector<float> values = operand.tensor.to_floats();
      for (float& value : values) {
        value = is_cache && std::isnan(value) ? value : random.normal();
      }
      operand.tensor = Tensor::from_floats(type, values);
    }
  }
  return problem;
}

}  // namespace lockstep
