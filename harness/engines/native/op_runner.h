// Runs an op instance on a runtime, a batch at a time, in poisoned and guarded memory.
#pragma once

#include "engine/runtime/runtime.h"
#include "harness/engines/engine.h"

namespace lockstep {

OpResult run_instance(const OpInstance& instance, int64_t batch, const OpOptions& options,
                      Runtime& runtime);

/// Of an op that writes to a cache: the rows of its tokens in what it has made of that cache. If it
/// has changed any other cell, that is said in `stray_write`, which may be null.
std::vector<float> written_rows(const OpInstance& instance, std::vector<float> cache,
                                std::string* stray_write);

struct OpTiming {
  std::string kernel;
  double seconds = 0;  ///< Of one call.
};

/// All its rows in one batch, `calls` times after one to warm up. Nothing is checked.
OpTiming time_instance(const OpInstance& instance, int64_t calls, Runtime& runtime);

}  // namespace lockstep
