// Where two experts score almost alike, rounding decides which one a router chooses. A right engine
// may then choose otherwise than float64 does.
#pragma once

#include <map>

#include "harness/check/reference_model.h"

namespace lockstep {

using Scores = std::map<Router, oracle::Array>;
/// Experts that a router is made to choose, by token.
using Routes = std::map<std::pair<Router, int64_t>, std::vector<int64_t>>;
/// By router and token: how close two scores must be for a near tie. Probabilities count by their
/// logarithms.
using TieMargins = std::map<Router, std::vector<double>>;
using Choices = std::vector<std::vector<int64_t>>;

/// The experts that a router chooses.
std::vector<int64_t> choice_of(const Router& router, const oracle::Array& scores, int64_t token);

/// Makes a router choose these experts, with their weights as they are.
void force(const Router& router, std::span<const int64_t> experts, int64_t token,
           oracle::Array& scores);

/// By token. Rounding moves the gap between two scores by so much about once in 10^8 times.
std::vector<double> tie_margins(const Router& router, const oracle::Array& truth,
                                const oracle::Array& imitated);

/// The sets of experts that a near tie allows, the likeliest first.
Choices other_choices(const Router& router, const oracle::Array& scores, int64_t token,
                      const TieMargins& margins);

/// Every change of one of the `routes` that a near tie allows. An empty set of experts undoes one.
std::vector<Routes::value_type> choices_at_ties(const Scores& all, const Routes& routes,
                                                const TieMargins& margins);

}  // namespace lockstep
