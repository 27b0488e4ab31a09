// How the bits, the drift and the error of one case and family moved between two runs.
#pragma once

#include "harness/history/changes.h"
#include "harness/history/pairing.h"

namespace lockstep {

struct MovementQuestion {
  const Report& before;
  const Report& after;
  const Lineup& lineup;
  double growth_limit;
  bool trust_baselines;
};

/// Adds the changes of the kinds bits_moved, drift_grew, drift_shrank and inputs_changed, and
/// counts the results that it compared.
void add_movement(const MovementQuestion& question, Changes& changes);

}  // namespace lockstep
