// route and expert_sum.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {

/// The choice is exact. A normalised weight has the error of a short sum, and one division.
Truth compute(const Route& op, const Request& inputs) {
  const Array& scores = inputs[0];
  Truth truth = blank({scores.rows(), 2, op.chosen});
  std::vector<int64_t> experts(scores.width());
  for (int64_t token = 0; token < scores.rows(); ++token) {
    const double* score = scores.row(token);
    std::iota(experts.begin(), experts.end(), 0);
    std::ranges::stable_sort(experts, [&](int64_t a, int64_t b) {
      return score[a] > score[b] || (std::isnan(score[b]) && !std::isnan(score[a]));
    });
    std::sort(experts.begin(), experts.begin() + op.chosen);
    double sum = 0;
    double magnitude = 0;
    for (int64_t slot = 0; slot < op.chosen; ++slot) {
      sum += score[experts[slot]];
      magnitude += std::abs(score[experts[slot]]);
    }
    const double sum_error = roundings(static_cast<double>(op.chosen)) * magnitude / std::abs(sum);
    const double relative = sum_error < 1 ? (sum_error + kUnit) / (1 - sum_error) : HUGE_VAL;
    for (int64_t slot = 0; slot < op.chosen; ++slot) {
      const int64_t at = (2 * token + 1) * op.chosen + slot;
      const double weight = score[experts[slot]] / (op.normalise ? sum : 1);
      truth.result.values[at - op.chosen] = static_cast<double>(experts[slot]);
      truth.result.values[at] = weight;
      truth.bounds[at] = op.normalise && weight != 0 ? relative * std::abs(weight) + kUnderflow : 0;
    }
  }
  return truth;
}

Truth compute(const ExpertSum& /*op*/, const Request& inputs) {
  const Array& x = inputs[0];
  const int64_t chosen = x.shape()[1];
  Truth truth = blank({x.shape()[0], x.width()});
  for (int64_t row = 0; row < x.rows(); ++row) {
    const int64_t token = row / chosen;
    const double weight = inputs[1].row(2 * token + 1)[row % chosen];
    for (int64_t i = 0; i < x.width(); ++i) {
      const double term = x.row(row)[i] * weight;
      truth.result.values[token * x.width() + i] += term;
      truth.bounds[token * x.width() + i] +=
          roundings(static_cast<double>(chosen)) * std::abs(term) + kUnderflow;
    }
  }
  return truth;
}

}  // namespace lockstep::oracle
