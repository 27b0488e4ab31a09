// About how long a case takes, for balancing shards and for the progress bar.
#pragma once

#include "harness/cases/case.h"

namespace lockstep {

/// In seconds on two cores. It follows from the case and the size of its model alone, never from
/// the machine, so that shards on unlike machines agree on who runs what.
double cost_of(const Case& subject);

/// The places of the cases that fall to each of `count` shards, in order: the dearest case first
/// goes to the shard that has least.
std::vector<std::vector<int64_t>> balance(const std::vector<double>& costs, int64_t count);

}  // namespace lockstep
