// The softmax of some scores, and how far float32 may stray from it.
#pragma once

#include <vector>

namespace lockstep::oracle {

struct SoftmaxWeights {
  /// `score_errors` are absolute. `own_roundings` are those that make a weight from its exponent.
  SoftmaxWeights(const std::vector<double>& scores, const std::vector<double>& score_errors,
                 double own_roundings);

  double largest_score;
  std::vector<double> probabilities;  ///< Zeros if every score is minus infinity.
  /// The absolute error of each weight before the division, as a share of the true sum.
  std::vector<double> errors;
  /// The relative error that this leaves in the sum.
  double sum_error = 0;
  /// What first-order errors grow by when they are divided by a sum that is off by that much.
  double amplification = 1;
};

}  // namespace lockstep::oracle
