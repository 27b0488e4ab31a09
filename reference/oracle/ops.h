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

/// Of each group of a token's experts.
std::vector<double> group_scores(const Route& op, std::span<const double> scores);

/// By falling score, NaN last, and the lower index first among equals.
std::vector<int64_t> ranking(std::span<const double> scores);

/// The experts of these groups, likewise.
std::vector<int64_t> ranking_within(const Route& op, std::span<const double> scores,
                                    std::span<const int64_t> groups);

/// The experts that a router can choose from, likewise.
std::vector<int64_t> candidates(const Route& op, std::span<const double> scores);

/// One query, with the keys and values that it sees.
struct VisibleKeys {
  const double* query;
  std::vector<const double*> keys;
  std::vector<const double*> values;
  int64_t blocks = 0;  ///< That they lie in.
  int64_t key_width = 0;
  int64_t value_width = 0;
  /// The score of one more key. Its value is the last of `values`, and is zeros.
  std::optional<double> sink;
};

/// Of an attention's inputs.
VisibleKeys visible_keys(const Request& inputs, int64_t window, int64_t token, int64_t head);

/// How a kernel of the delta rule rounds.
struct DeltaRounding {
  double depth;  ///< The most additions that a term of one of its sums passes through.
  double of_exp = kExpRoundings;
  double size = 1;  ///< Of one rounding, in those of float32.
};

Truth delta_rule(const GatedDeltaNet& op, const Request& inputs, const DeltaRounding& rounding);

Truth compute(const Add& op, const Request& inputs);
Truth compute(const Attention& op, const Request& given);
Truth compute(const BroadcastBack& op, const Request& inputs);
Truth compute(const CacheRead& op, const Request& inputs);
Truth compute(const CacheWrite& op, const Request& inputs);
Truth compute(const CausalConv& op, const Request& inputs);
Truth compute(const ClampedSwiglu& op, const Request& inputs);
Truth compute(const Concat& op, const Request& inputs);
Truth compute(const CrossEntropy& op, const Request& inputs);
Truth compute(const CrossEntropyBack& op, const Request& inputs);
Truth compute(const ExpertBias& op, const Request& inputs);
Truth compute(const ExpertMatmul& op, const Request& inputs);
Truth compute(const ExpertSum& op, const Request& inputs);
Truth compute(const Scale& op, const Request& inputs);
Truth compute(const GatedDeltaNet& op, const Request& inputs);
Truth compute(const Gelu& op, const Request& inputs);
Truth compute(const GeluErf& op, const Request& inputs);
Truth compute(const GetRows& op, const Request& inputs);
Truth compute(const GetRowsBack& op, const Request& inputs);
Truth compute(const IdentityRoutes& op, const Request& inputs);
Truth compute(const LayerNorm& op, const Request& inputs);
Truth compute(const Matmul& op, const Request& inputs);
Truth compute(const MeanRows& op, const Request& inputs);
Truth compute(const Mul& op, const Request& inputs);
Truth compute(const OutProd& op, const Request& inputs);
Truth compute(const RmsNorm& op, const Request& inputs);
Truth compute(const RmsNormBack& op, const Request& inputs);
Truth compute(const Rope& op, const Request& inputs);
Truth compute(const RopeBack& op, const Request& inputs);
Truth compute(const RopeTable& op, const Request& inputs);
Truth compute(const Route& op, const Request& inputs);
Truth compute(const Sigmoid& op, const Request& inputs);
Truth compute(const Silu& op, const Request& inputs);
Truth compute(const SiluBack& op, const Request& inputs);
Truth compute(const Softcap& op, const Request& inputs);
Truth compute(const Softmax& op, const Request& inputs);
Truth compute(const SoftmaxBack& op, const Request& inputs);
Truth compute(const Softplus& op, const Request& inputs);

}  // namespace lockstep::oracle
