#include "harness/records/soundness.h"

#include <optional>
#include <set>

#include "engine/base/error.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

void check_range(std::string_view what, int64_t index, int64_t lowest, int64_t end) {
  if (index < lowest || index >= end) {
    refuse("{} {} is outside {} to {}", what, index, lowest, end - 1);
  }
}

/// Whether an operand has the token axis; nothing where it may or may not, by broadcasting.
std::optional<bool> needs_token_axis(const Op& op, size_t operand) {
  if (std::holds_alternative<Attention>(op)) {
    return operand == Attention::kQueries || operand == Attention::kPositions ||
           operand == Attention::kSequenceIds;
  }
  if (std::holds_alternative<Matmul>(op) || std::holds_alternative<GetRows>(op) ||
      std::holds_alternative<CacheWrite>(op) || std::holds_alternative<CacheRead>(op) ||
      std::holds_alternative<ExpertMatmul>(op)) {
    return operand > 0;
  }
  if (std::holds_alternative<RopeTable>(op)) {
    return operand == 0;
  }
  const bool all = std::holds_alternative<Rope>(op) || std::holds_alternative<ExpertSum>(op);
  return operand == 0 || all ? std::optional(true) : std::nullopt;
}

void check_kind(const Problem& problem, size_t index) {
  constexpr int64_t kLongestPitch = int64_t{1} << 24;
  const Operand& operand = problem.operands[index];
  const TensorType& type = operand.tensor.type();
  const Shape& first = problem.operands[0].tensor.shape();
  const bool spans_tokens = type.shape.rank() == first.rank() && type.shape[0] == first[0];
  const bool per_token = operand.kind == kPerToken;
  const std::optional<bool> needed = needs_token_axis(problem.op, index);
  const bool fits =
      needed ? per_token == *needed : per_token == spans_tokens || (!per_token && first[0] == 1);
  const bool only_weight =
      is_quantised(type.dtype) ||
      (type.dtype != DType::kF32 && std::holds_alternative<ExpertMatmul>(problem.op));
  if (!fits || (only_weight && operand.kind != kWeight) ||
      (operand.kind == kKeyCache && type.shape.rank() != 4) ||
      (operand.kind == kWeight && (type.shape.rank() > 3 || type.dtype == DType::kI32))) {
    refuse("operand {} is of the wrong kind for {}", index, name_of(problem.op));
  }
  if (operand.pitch != 0 && (!per_token || operand.pitch % int64_t{sizeof(float)} != 0)) {
    refuse("operand {} cannot have a pitch of {}", index, operand.pitch);
  }
  check_range("the pitch", operand.pitch, 0, kLongestPitch);
}

void check_attention(const Problem& problem) {
  const Tensor& table = problem.operands[Attention::kPageTable].tensor;
  const auto positions = problem.operands[Attention::kPositions].tensor.values<int32_t>();
  const auto sequences = problem.operands[Attention::kSequenceIds].tensor.values<int32_t>();
  for (size_t token = 0; token < positions.size(); ++token) {
    check_range("sequence", sequences[token], 0, table.shape()[0]);
    check_range("position", positions[token], -1, table.shape()[1] * kPageSize);
    for (int64_t block = 0; block * kPageSize <= positions[token]; ++block) {
      check_range("page", table.view().at<const int32_t>(sequences[token], block), 0,
                  problem.operands[Attention::kKeys].tensor.shape()[0]);
    }
  }
}

}  // namespace

void check_sound(const Problem& problem) {
  check_size(output_type(problem).shape);
  for (size_t index = 0; index < problem.operands.size(); ++index) {
    check_kind(problem, index);
  }
  const int64_t rows = problem.operands[0].tensor.shape()[0];
  if (std::holds_alternative<GetRows>(problem.op)) {
    for (const int32_t row : problem.operands[1].tensor.values<int32_t>()) {
      check_range("row", row, 0, rows);
    }
  } else if (std::holds_alternative<CacheRead>(problem.op)) {
    for (const int32_t cell : problem.operands[1].tensor.values<int32_t>()) {
      check_range("cell", cell, 0, rows * kPageSize);
    }
  } else if (std::holds_alternative<CacheWrite>(problem.op)) {
    std::set<int32_t> seen;
    for (const int32_t cell : problem.operands[2].tensor.values<int32_t>()) {
      check_range("cell", cell, 0, rows * kPageSize);
      if (!seen.insert(cell).second) {
        refuse("two tokens have cell {}", cell);
      }
    }
  } else if (std::holds_alternative<Attention>(problem.op)) {
    check_attention(problem);
  }
}

}  // namespace lockstep
