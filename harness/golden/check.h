// Holds results to their stored references.
#pragma once

#include <span>

#include "harness/golden/store.h"

namespace lockstep {

/// An exact result must match its golden, which must exist. A bounded one must match the baseline
/// of its environment if there is one; if not it is new, and is shown against the nearest baseline.
/// Either fails if the store knows nothing of its case. `facts` are those of its environment.
void check_golden(const GoldenStore& store, const Facts& facts, Result& result);

/// Holds the new results of one case to their nearest baseline: drift and error may be `limit`
/// times the largest that their family had there.
void check_growth(double limit, std::span<Result> results);

}  // namespace lockstep
