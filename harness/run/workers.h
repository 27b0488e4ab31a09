// Cases run in a worker process. A setup that crashes or hangs is reported, and a new worker goes
// on. The caller's process loads no library and starts no thread, so it is always safe to fork.
#pragma once

#include <span>

#include "harness/run/trials.h"

namespace lockstep {

struct WorkerEvents {
  /// A case has begun a setup, and has `share` of its work behind it.
  std::function<void(const Case&, const std::string& setup, double share)> on_setup;
  std::function<void(const Case&, Outcome)> on_outcome;
};

/// Throws an InputError for a case that is bad input, and Unavailable for a missing `required`
/// backend.
void run_in_workers(std::span<const Case> cases, RunContext context,
                    const std::vector<Setup>& required, const WorkerEvents& events);

}  // namespace lockstep
