// How the bits, drift and error of one case and family moved between two runs.
#pragma once

#include "harness/history/changes.h"
#include "harness/history/pairing.h"

namespace lockstep {

struct MovementInput {
  const Report& before;
  const Report& after;
  const PairedCase& paired;
  double growth_limit;
  const ChangeRules& rules;
};

/// Adds the changes of the kinds bits_moved, drift_grew, drift_shrank and inputs_changed, and
/// counts the results that it compared.
void add_movement(const MovementInput& input, Changes& changes);

}  // namespace lockstep
