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

template <typename... Concrete>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Concrete>(op) || ...);
}

/// Whether the first operand's first axis is also the output's, and a batch may cut it.
bool can_be_cut(const Problem& problem) {
  const Shape& first = problem.operands[0].tensor.shape();
  if (const auto* product = std::get_if<OutProd>(&problem.op)) {
    const int64_t outer = problem.operands[1].tensor.shape()[0];
    return first.rank() == 2 ? product->first_transposed : outer == 1 || outer == first[0];
  }
  const auto* sums = std::get_if<BroadcastBack>(&problem.op);
  return sums != nullptr && sums->extents[0] == BroadcastBack::kKept;
}

/// Whether an operand has the token axis; nothing where it may or may not, by broadcasting.
std::optional<bool> needs_token_axis(const Problem& problem, size_t operand) {
  const Op& op = problem.op;
  if (is_one_of<OutProd, BroadcastBack, GetRowsBack>(op)) {
    const bool cut = !is_whole(problem) && can_be_cut(problem);
    const bool has_outer_axes = problem.operands[operand].tensor.shape().rank() > 2;
    return cut && operand > 0 && has_outer_axes ? std::nullopt : std::optional(cut && operand == 0);
  }
  if (is_one_of<Attention>(op)) {
    return operand == Attention::kQueries || operand == Attention::kPositions ||
           operand == Attention::kSequenceIds;
  }
  if (is_one_of<Matmul, GetRows, CacheWrite, CacheRead, ExpertMatmul>(op)) {
    return operand > 0;
  }
  if (is_one_of<RopeTable>(op)) {
    return operand == 0;
  }
  return operand > 0 && is_one_of<Add, Mul, Softmax>(op) ? std::nullopt : std::optional(true);
}

void check_kind(const Problem& problem, size_t index) {
  constexpr int64_t kLongestPitch = int64_t{1} << 24;
  const Operand& operand = problem.operands[index];
  const TensorType& type = operand.tensor.type();
  const Shape& first = problem.operands[0].tensor.shape();
  const bool spans_tokens = type.shape.rank() == first.rank() && type.shape[0] == first[0];
  const bool per_token = operand.kind == kPerToken;
  const std::optional<bool> needed = needs_token_axis(problem, index);
  const bool fits =
      needed ? per_token == *needed : per_token == spans_tokens || (!per_token && first[0] == 1);
  const bool only_weight =
      type.dtype != DType::kF32 && type.dtype != DType::kI32 && type.shape.rank() < 4;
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
  } else if (const auto* back = std::get_if<GetRowsBack>(&problem.op)) {
    for (const int32_t row : problem.operands[1].tensor.values<int32_t>()) {
      check_range("row", row, 0, back->rows);
    }
  } else if (is_one_of<CrossEntropy, CrossEntropyBack>(problem.op)) {
    const int64_t width = problem.operands.end()[-2].tensor.shape().width();
    for (const int32_t target : problem.operands.back().tensor.values<int32_t>()) {
      check_range("target", target, CrossEntropy::kNoTarget, width);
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
