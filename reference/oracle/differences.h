// Holds the oracle's gradients to finite differences of its own forward ops, in float64. A kernel
// and the oracle could otherwise share one wrong formula.
#pragma once

#include <optional>

#include "engine/math/random.h"
#include "reference/oracle/graph.h"

namespace lockstep::oracle {

// Both functions move along one normal random direction, and give the error of the gradient's slope
// as a share of the gradient's norm. An error of e in any one element so shows as about e / norm.

/// The most that is put down to the differences themselves, on inputs of ordinary size.
inline constexpr double kDifferenceTolerance = 1e-7;

/// Nothing for an op that is no gradient.
std::optional<double> derivative_error(const Op& op, const Request& request, math::Random random);

struct GraphGradients {
  ValueId losses;  ///< The loss is `scale` times their sum.
  double scale;
  std::map<std::string, ValueId> of_weights;
};

double derivative_error(const Graph& graph, const GraphRequest& request,
                        const GraphGradients& gradients, math::Random random, ThreadPool& pool);

}  // namespace lockstep::oracle
