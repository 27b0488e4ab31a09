// The scripts of each kind of scenario.
#pragma once

#include "engine/math/random.h"
#include "harness/engines/model.h"
#include "harness/engines/script.h"
#include "harness/run/cases/scenario.h"

namespace lockstep {

struct ScenarioScripts {
  /// Each text that the other compares: alone, in a new session, a token at a time.
  Script plain;
  Script test_run;
};

/// Throws an InputError for a scenario that does not fit the model.
ScenarioScripts write_scripts(const ModelInfo& model, const Scenario& scenario,
                              math::Random random);

}  // namespace lockstep
