// Runs one case under all its setups, in this process, with every check but that against goldens.
#pragma once

#include "harness/run/trials.h"

namespace lockstep {

Outcome run_op_case(const Case& subject, const OpCase& question, const RunContext& context);
Outcome run_model_case(const Case& subject, const ModelCase& question, const RunContext& context);
Outcome run_gradient_case(const Case& subject, const ModelCase& question,
                          const RunContext& context);
Outcome run_scenario_case(const Case& subject, const ModelCase& question,
                          const RunContext& context);

}  // namespace lockstep
