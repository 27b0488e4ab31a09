// Runs a model under its production plan, and records a trace. Digests are computed on the device
// and fetched once an evaluation, so tracing adds no wait between nodes, and is played with a tape.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/inference/session.h"
#include "harness/trace/trace.h"

namespace lockstep {

/// Tokens that go through the cache together, from empty. No batch spans two passes.
struct Pass {
  std::vector<BatchToken> tokens;
  int32_t first_sequence = 0;  ///< What the trace calls this pass's sequence 0.
};

struct TraceRequest {
  /// Otherwise nothing observes the run, and every node but the last is absent.
  bool observe = true;
  /// The nodes whose values are kept. Fusion elides none of them; those that it does are absent.
  NodeFilter keep;
  /// Sees the trace so far after each evaluation, and ends the run by returning false.
  std::function<bool(const Trace&)> proceed;
};

struct TracedRun {
  Trace trace;
  double seconds = 0;              ///< In the evaluations.
  bool exact = true;               ///< Whether every kernel that was observed is.
  std::vector<int64_t> rows_done;  ///< By node.
};

/// The first pass is the largest.
TracedRun record_trace(Model& model, Runtime& runtime, const std::vector<Pass>& passes,
                       int64_t batch, const TraceRequest& request);

/// The nodes of a run that has not begun, with room for all that is requested. `sequences` is for
/// the nodes that have a row for each.
Trace blank_trace(const Graph& graph, const std::vector<Pass>& passes, const TraceRequest& request,
                  int64_t sequences = 0);

/// For a caller that makes its own evaluations.
class TraceTap : public Tap {
 public:
  /// To be called after each evaluation, with its counts.
  virtual void collect(int64_t tokens, int64_t outputs) = 0;
};

/// It appends digests to the nodes of `run`, which it adds if there are none, and names no rows.
/// All three outlive it.
std::unique_ptr<TraceTap> make_trace_tap(const Plan& plan, Runtime& runtime, TracedRun& run,
                                         const NodeFilter& kept = {});

/// Notes the kernel that serves a node's rows from `row` on.
void note_kernel(TracedNode& node, int64_t row, const std::string& kernel);

/// Of F32 [tokens, ...] on the host.
std::vector<uint64_t> digests_of(const TensorView& values, ThreadPool& pool);

}  // namespace lockstep
