// The order in which each side sums one value of a float product.
#pragma once

#include <vector>

#include "harness/explain/library_call.h"
#include "harness/explain/probe/summation.h"
#include "harness/explain/survey.h"

namespace lockstep {

/// The products behind a suspect's value, the likeliest first. None unless its op multiplies.
std::vector<ProductTarget> product_targets(const Suspect& suspect, const NodeFinding& finding);

SumOrder order_of(const Inquiry& inquiry, const Site& site, const Side& side,
                  const ProductTarget& target);

}  // namespace lockstep
