// One function for each op, and the terms in which they derive their bounds.
#pragma once

#include "engine/base/portable.h"
#include "reference/oracle/truth.h"

namespace lockstep::oracle {

/// The relative error of one float32 rounding, and the absolute error of one that underflows.
inline constexpr double kUnit = 0x1p-24;
inline constexpr double kUnderflow = 0x1p-149;

/// The engine's exp is within one ulp, which is two roundings.
inline constexpr double kExpRoundings = 2;

/// The relative error of `count` roundings in a row.
inline double roundings(double count) {
  return count * kUnit / (1 - count * kUnit);
}

/// The most additions that a term of a row reduction passes through.
inline double reduction_depth(int64_t width) {
  constexpr int64_t kFolds = 5;
  return static_cast<double>(
      min64(width, kChunk / kReductionLanes + kFolds + ceil_div(width, kChunk)));
}

/// Zeros of this shape, with bounds of zero.
Truth blank(const Shape& shape);

template <typename... Concrete>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Concrete>(op) || ...);
}

/// Of an expert_matmul's inputs: the expert, and the row of x, that make a row of its output.
std::pair<int64_t, int64_t> routed_row(const Request& inputs, int64_t row);

/// One query, with the keys and values that it sees.
struct VisibleKeys {
  const double* query;
  std::vector<const double*> keys;
  std::vector<const double*> values;
  int64_t blocks = 0;  ///< That they lie in.
};

/// Of an attention's inputs.
VisibleKeys visible_keys(const Request& inputs, int64_t window, int64_t token, int64_t head);

Truth compute(const Add& op, const Request& inputs);
Truth compute(const Attention& op, const Request& given);
Truth compute(const BroadcastBack& op, const Request& inputs);
Truth compute(const CacheRead& op, const Request& inputs);
Truth compute(const CacheWrite& op, const Request& inputs);
Truth compute(const CrossEntropy& op, const Request& inputs);
Truth compute(const CrossEntropyBack& op, const Request& inputs);
Truth compute(const ExpertMatmul& op, const Request& inputs);
Truth compute(const ExpertSum& op, const Request& inputs);
Truth compute(const Scale& op, const Request& inputs);
Truth compute(const Gelu& op, const Request& inputs);
Truth compute(const GetRows& op, const Request& inputs);
Truth compute(const GetRowsBack& op, const Request& inputs);
Truth compute(const LayerNorm& op, const Request& inputs);
Truth compute(const Matmul& op, const Request& inputs);
Truth compute(const Mul& op, const Request& inputs);
Truth compute(const OutProd& op, const Request& inputs);
Truth compute(const RmsNorm& op, const Request& inputs);
Truth compute(const RmsNormBack& op, const Request& inputs);
Truth compute(const Rope& op, const Request& inputs);
Truth compute(const RopeBack& op, const Request& inputs);
Truth compute(const RopeTable& op, const Request& inputs);
Truth compute(const Route& op, const Request& inputs);
Truth compute(const Silu& op, const Request& inputs);
Truth compute(const SiluBack& op, const Request& inputs);
Truth compute(const Softmax& op, const Request& inputs);
Truth compute(const SoftmaxBack& op, const Request& inputs);

}  // namespace lockstep::oracle
