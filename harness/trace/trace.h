// What a run produced: a digest for each node and token, and values on request. Rows are named by
// sequence and position, so runs at different batch sizes line up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

/// The token that a row stands for.
struct TraceRow {
  /// The position of a row that stands for a whole sequence, and the sequence of a weight's row.
  static constexpr int32_t kAll = -1;

  int32_t sequence = 0;
  int32_t position = 0;
  int32_t token = 0;

  bool operator==(const TraceRow& other) const = default;
};

struct TracedNode {
  /// A kernel served the rows from `first_row` up to the next entry's.
  struct KernelUse {
    int64_t first_row = 0;
    std::string name;
  };

  std::string name;
  std::string op;
  int layer = kNoLayer;
  bool per_output = false;  ///< Whether its rows are the trace's outputs, and not all its tokens.
  Shape row_shape;          ///< Of one token's values.
  std::vector<KernelUse> kernels;
  /// One for each row. Empty for a node that is absent: the run never had its values.
  std::vector<uint64_t> digests;
  /// F32 [rows, row_shape...], if they were kept.
  std::optional<Tensor> values;
  /// In a backward pass, rows that are no tokens. No file has such nodes.
  std::vector<TraceRow> own_rows;

  /// Empty if the trace does not say.
  std::string kernel_at(int64_t row) const {
    std::string found;
    for (const KernelUse& use : kernels) {
      found = use.first_row <= row ? use.name : found;
    }
    return found;
  }
};

struct Trace {
  /// "model", "type", "kv_type", "setup", "promise", and whatever else its writer knew.
  std::map<std::string, std::string> facts;
  std::vector<TraceRow> tokens;   ///< In the order in which they were evaluated.
  std::vector<TraceRow> outputs;  ///< Those of them that have logits.
  std::vector<TracedNode> nodes;  ///< Each after those that it reads.

  const std::vector<TraceRow>& rows_of(const TracedNode& node) const {
    if (!node.own_rows.empty()) {
      return node.own_rows;
    }
    return node.per_output ? outputs : tokens;
  }
};

}  // namespace lockstep
