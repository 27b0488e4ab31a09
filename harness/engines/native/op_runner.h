// Runs an op instance on a runtime, a batch at a time, in poisoned and guarded memory.
#pragma once

#include "engine/runtime/runtime.h"
#include "harness/engines/engine.h"

namespace lockstep {

OpResult run_instance(const OpInstance& instance, int64_t batch, const OpOptions& options,
                      Runtime& runtime);

struct OpTiming {
  std::string kernel;
  double seconds = 0;  ///< Of one call.
};

/// All its rows in one batch, `calls` times after one to warm up. Nothing is checked.
OpTiming time_instance(const OpInstance& instance, int64_t calls, Runtime& runtime);

}  // namespace lockstep
