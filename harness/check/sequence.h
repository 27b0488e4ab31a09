// Takes one sequence out of a scenario, with each token as the engine computed it when it entered
// the cache. The reference can then treat it as a text.
#pragma once

#include "harness/engines/workload.h"

namespace lockstep {

/// What a sequence's cache held just before a context shift.
struct ShiftedContext {
  std::vector<BatchToken> tokens;
  std::vector<int64_t> kept;  ///< Those that the cache still held at the next shift, or at the end.
  TraceRow last;              ///< Its last token, by which it can be recorded again.
};

struct SequenceTrace {
  Trace trace;  ///< Its rows are in the order of the cache.
  std::vector<ShiftedContext> shifts;
  ScriptEvent event;  ///< Of its last token.
  /// From this row on, the recurrent state came from a replay, whose layers no trace has.
  int64_t first_replayed = INT64_MAX;

  /// Earlier rows were computed before a shift, in another context.
  int64_t first_checked() const { return shifts.empty() ? 0 : std::ssize(shifts.back().kept); }
};

/// The sequence that ends with `last`, a token of the run. If a hit could have given either of two
/// versions of a token, the trace has only the logits.
SequenceTrace record_sequence(const Workload& workload, const Side& side, const TraceRow& last,
                              const Watch& watch);

/// The last token of each request whose context is shifted.
std::vector<TraceRow> last_tokens_after_shifts(const Workload& workload, const Side& side);

}  // namespace lockstep
