// Takes one sequence out of a scenario, with each token as the engine computed it when it entered
// the cache. The reference can then treat it as a text.
#pragma once

#include "harness/engines/workload.h"

namespace lockstep {

struct SequenceTrace {
  Trace trace;                ///< Its rows are in the order of the cache.
  int64_t first_checked = 0;  ///< Earlier rows were computed before a shift, in another context.
  int32_t shifts = 0;
  ScriptEvent event;  ///< Of its last token.
};

/// The sequence that ends with `last`, a token of the run. If a hit could have given either of two
/// versions of a token, the trace has only the logits.
SequenceTrace record_sequence(const Workload& workload, const Side& side, const TraceRow& last,
                              const Watch& watch);

}  // namespace lockstep
