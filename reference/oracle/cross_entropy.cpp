// cross_entropy and cross_entropy_back.
#include <algorithm>
#include <cmath>

#include "reference/oracle/ops.h"
#include "reference/oracle/softmax.h"

namespace lockstep::oracle {
namespace {

/// A weight in the sum is the product of two exponentials: one within its chunk, and its chunk's.
SoftmaxWeights weights_of(const Array& logits, int64_t token) {
  const std::vector<double> row(logits.row(token), logits.row(token + 1));
  return {row, std::vector<double>(row.size()), 2 * kExpRoundings};
}

/// The relative error of a row's sum: a reduction within each chunk, and one over the chunks.
double sum_error(const SoftmaxWeights& weights, int64_t width) {
  const double depth =
      reduction_depth(min64(width, kChunk)) + reduction_depth(ceil_div(width, kChunk));
  return weights.sum_error + roundings(depth) * (1 + weights.sum_error);
}

/// Calls `action(token, target)` for the tokens that have one.
template <typename Action>
void for_each_target(const Request& inputs, const Action& action) {
  const Array& targets = *inputs.inputs.back();
  inputs.pool->for_each(targets.width(), [&](int64_t token, int /*worker*/) {
    if (targets.index(token) != CrossEntropy::kNoTarget) {
      action(token, targets.index(token));
    }
  });
}

}  // namespace

/// The sum's relative error is the logarithm's absolute one. The rest is in float64, and rounds
/// once.
Truth compute(const CrossEntropy& /*op*/, const Request& inputs) {
  const Array& logits = inputs[0];
  Truth truth = blank({logits.rows(), 1});
  for_each_target(inputs, [&](int64_t token, int64_t target) {
    const SoftmaxWeights weights = weights_of(logits, token);
    const double loss = weights.largest_score - logits.row(token)[target] -
                        std::log(*std::ranges::max_element(weights.probabilities));
    const double moved = -std::log1p(-std::fmin(sum_error(weights, logits.width()), 1));
    truth.result.values[token] = loss;
    truth.bounds[token] = moved + (kUnit + 0x1p-50) * (loss + moved) + kUnderflow;
  });
  return truth;
}

/// A probability has its weight's error and the sum's, and rounds in a reciprocal and a product.
/// The difference and the last product round too. A row with no finite logit has no probabilities.
Truth compute(const CrossEntropyBack& /*op*/, const Request& inputs) {
  const Array& logits = inputs[1];
  const int64_t width = logits.width();
  Truth truth = blank(logits.shape());
  for_each_target(inputs, [&](int64_t token, int64_t target) {
    const SoftmaxWeights weights = weights_of(logits, token);
    const double gradient = weights.largest_score > -HUGE_VAL ? inputs[0].values[token] : NAN;
    const double shared = sum_error(weights, width) + roundings(2);
    for (int64_t i = 0; i < width; ++i) {
      const double p = weights.probabilities[i];
      const double y = truth.result.values[token * width + i] =
          gradient * (p - (i == target ? 1 : 0));
      const double moved =
          std::abs(gradient) * (weights.errors[i] + p * shared) / std::fmax(1 - shared, 0);
      truth.bounds[token * width + i] = moved + roundings(2) * (std::abs(y) + moved) + kUnderflow;
    }
  });
  return truth;
}

}  // namespace lockstep::oracle
