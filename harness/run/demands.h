// The checks that a case file asks for itself.
#pragma once

#include "harness/cases/case.h"
#include "harness/results/result.h"

namespace lockstep {

/// `frozen`: the model and the tokens have the case's hashes. `limit`: the drift is within its
/// limits.
void check_demands(const Case& subject, Result& result);

/// Of a model's result, by the names that a case file gives them.
std::map<std::string, std::string> hashes_of(const Measurements& measured);

}  // namespace lockstep
