// Holds results to their stored references.
#pragma once

#include "harness/golden/store.h"

namespace lockstep {

/// An exact result must match its golden, which must exist. A bounded one must match the baseline
/// of its environment if there is one; if not it is new, and is shown against the nearest baseline.
/// `facts` are those of its environment.
void check_golden(const GoldenStore& store, const Facts& facts, Result& result);

}  // namespace lockstep
