// Lines two traces up, by node name and by sequence and position, and finds where they differ.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "harness/measure/difference.h"
#include "harness/trace/trace.h"

namespace lockstep {

struct NodeDifference {
  size_t node = 0;         ///< Its index in the first trace.
  int64_t rows = 0;        ///< Those compared: at least one.
  int64_t differing = 0;   ///< Rows whose digests differ.
  int64_t first_row = -1;  ///< The earliest of them in the first trace; -1 if none.
  /// If both kept them, in rows of one size. The first trace is the reference, and the index of
  /// the first mismatch is into its tensor.
  std::optional<Difference> values;
  size_t node_in_b = 0;
  int64_t first_row_in_b = -1;  ///< Where the second trace has the token of `first_row`.
};

/// How many things both traces have, and how many one has alone.
struct Overlap {
  int64_t shared = 0;
  int64_t only_in_a = 0;
  int64_t only_in_b = 0;
};

struct TraceComparison {
  /// Those that could be compared, in the first trace's order: at least one.
  std::vector<NodeDifference> nodes;
  Overlap names;  ///< Of nodes.
  Overlap tokens;
  Overlap outputs;
  /// Nodes that both list, and that are not in `nodes`: absent from one side or from both, or with
  /// no row in common.
  int64_t absent = 0;

  /// The first node that differs, or null.
  const NodeDifference* first() const;
};

/// Compares what both have; of a run that stopped early, that is the rows with digests so far.
/// Refuses traces that have different tokens at one sequence and position, and traces that have
/// nothing in common, which must not pass for identical.
TraceComparison compare_traces(const Trace& a, const Trace& b);

}  // namespace lockstep
