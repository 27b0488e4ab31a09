// Runs one case under all its setups, in this process, with every check but those against goldens.
// An op, a text, a scenario and a backward pass all go this one way.
#pragma once

#include "harness/run/setups.h"

namespace lockstep {

Outcome run_case(const Case& test_case, const RunContext& context, Engines& engines);

}  // namespace lockstep
