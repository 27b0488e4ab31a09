#include "reference/oracle/softmax.h"

#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// ALiBi's: a geometric series for the largest power of two among the heads, and for the others
/// every second slope of twice as many.
double slope_of(double max_bias, const Shape& shape, int64_t row) {
  const int64_t heads = shape.rank() > 2 ? shape[1] : 1;
  const auto head = static_cast<double>(row / (shape.rows() / shape[0] / heads) % heads);
  const double power = std::exp2(std::floor(std::log2(heads)));
  return head < power ? std::pow(std::exp2(-max_bias / power), head + 1)
                      : std::pow(std::exp2(-max_bias / (2 * power)), 2 * (head - power) + 1);
}

}  // namespace

SoftmaxWeights::SoftmaxWeights(const std::vector<double>& scores,
                               const std::vector<double>& score_errors, double own_roundings)
    : largest_score(-HUGE_VAL), probabilities(scores.size()), errors(scores.size()) {
  for (const double score : scores) {
    largest_score = std::fmax(largest_score, score);
  }
  double sum = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    probabilities[i] = scores[i] == -HUGE_VAL ? 0 : std::exp(scores[i] - largest_score);
    sum += probabilities[i];
  }
  if (sum == 0) {
    return;
  }
  for (size_t i = 0; i < scores.size(); ++i) {
    probabilities[i] /= sum;
    if (scores[i] == -HUGE_VAL) {
      continue;
    }
    // Subtracting the maximum rounds too. The engine drops weights below e^-64 of the largest.
    const double distance = largest_score - scores[i];
    const double exponent_error = score_errors[i] + kUnit * distance + roundings(own_roundings);
    const double dropped = distance > 63 ? probabilities[i] : 0;
    errors[i] = std::exp(exponent_error - distance) / sum * -std::expm1(-exponent_error) + dropped;
    sum_error += errors[i];
  }
  amplification = sum_error < 1 ? 1 / (1 - sum_error) : HUGE_VAL;
}

Truth compute(const Softmax& op, const Request& inputs) {
  const Array& x = inputs[0];
  const int64_t width = x.width();
  const Array mask =
      inputs.inputs.size() > 1 ? broadcast(inputs[1], x.shape()) : blank(x.shape()).result;
  Truth truth = blank(x.shape());
  std::vector<double> scores(width);
  std::vector<double> score_errors(width);
  for (int64_t r = 0; r < x.rows(); ++r) {
    const double slope = slope_of(op.max_bias, x.shape(), r);
    for (int64_t i = 0; i < width; ++i) {
      const double bias = slope * mask.row(r)[i];
      scores[i] = x.row(r)[i] * op.scale + bias;
      // The slope rounds, and so does its product; the third rounding covers the sum's of those.
      score_errors[i] =
          kUnit * std::abs(scores[i]) + (slope == 1 ? 0 : roundings(3) * std::abs(bias));
    }
    const SoftmaxWeights weights(scores, score_errors, kExpRoundings);
    const double shared = weights.sum_error + roundings(reduction_depth(width) + 1);
    for (int64_t i = 0; i < width; ++i) {
      const double y = weights.probabilities[i];
      truth.result.values[r * width + i] = y;
      truth.bounds[r * width + i] =
          (weights.errors[i] + y * shared) * weights.amplification + kUnderflow;
    }
  }
  return truth;
}

}  // namespace lockstep::oracle
