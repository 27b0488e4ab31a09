// The checks that hold one result of a case to another.
#pragma once

#include <vector>

#include "harness/run/results/result.h"

namespace lockstep {

/// `exact`, against the first exact result of the same engine; and `plan`.
void check_promises(std::vector<Result>& results);

}  // namespace lockstep
