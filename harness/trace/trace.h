// The record of a run, or of one evaluation in it: a digest for each node and token, and values on
// request. Rows name their tokens, so runs at different batch sizes line up.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace lockstep {

class ThreadPool;

/// For side A and side B. In a comparison, A is the reference.
template <typename Value>
using Both = std::array<Value, 2>;

inline constexpr Both<size_t> kSides = {0, 1};
inline constexpr Both<const char*> kSideNames = {"A", "B"};

/// The token that a row stands for. Files hold the first three members.
struct TraceRow {
  /// The position of a row that stands for a whole sequence, and the sequence of a weight's row.
  static constexpr int32_t kAll = -1;
  /// The key of a token that no other run has, such as a draft that will be rejected.
  static constexpr uint64_t kUnmatched = ~uint64_t{0};

  int32_t sequence = 0;
  int32_t position = 0;
  int32_t token = 0;
  int32_t target = -1;  ///< The next token of the text, if this row's prediction is scored.
  int32_t step = -1;    ///< Of the run, if known.
  /// Rows of two runs are compared if their keys are equal. Zero stands for the sequence and
  /// position, which identify a token unless a scenario moves or repeats it.
  uint64_t key = 0;

  bool operator==(const TraceRow& other) const {
    return sequence == other.sequence && position == other.position && token == other.token;
  }
};

/// One token of one node. In a backward pass it may be a sequence or a weight's row.
struct Location {
  std::string node;
  std::string op;
  int layer = kNoLayer;
  int32_t sequence = 0;
  int32_t position = 0;

  Location at(const TraceRow& row) const { return {node, op, layer, row.sequence, row.position}; }
  bool is_model_output() const;
};

Location location_of(const Node& node);

/// Which kernel served which rows of a node.
struct KernelLog {
  /// It lasts up to the next entry's first row.
  struct Use {
    int64_t first_row = 0;
    std::string name;
  };

  std::vector<Use> uses;

  void add(int64_t first_row, const std::string& name);
  /// Empty if it is not known.
  std::string at(int64_t row) const;
};

struct TracedNode {
  std::string name;
  std::string op;
  int layer = kNoLayer;
  bool per_output = false;  ///< Whether its rows are the trace's outputs, and not all its tokens.
  Shape row_shape;          ///< Of one row's values.
  KernelLog kernels;
  /// One for each row. Empty for a node that is absent: the run never had its values.
  std::vector<uint64_t> digests;
  std::vector<float> values;  ///< Row after row, if they were kept.
  /// Its rows, if they are neither all the tokens nor all the outputs. No file has such nodes.
  std::vector<TraceRow> own_rows;

  Location location() const { return {name, op, layer}; }
  bool is_logits() const;
  /// The logits, or an embedding model's embeddings.
  bool is_model_output() const;
  bool is_layer_output() const;

  /// Empty if the values were not kept.
  std::span<const float> row(int64_t index) const;
  /// Takes values, and computes their digests. `row_shape` is set already.
  void set_values(std::span<const float> all, ThreadPool& pool);
};

struct Trace {
  /// "model", "type", "kv_type", "setup", "promise", and whatever else its writer knew.
  std::map<std::string, std::string> facts;
  std::vector<TraceRow> tokens;   ///< In the order in which they were evaluated.
  std::vector<TraceRow> outputs;  ///< The tokens that have logits.
  std::vector<TracedNode> nodes;  ///< Each after the nodes that it reads.

  const std::vector<TraceRow>& rows_of(const TracedNode& node) const;
  /// Null if there are none.
  const TracedNode* logits() const;
  const TracedNode* model_output() const;
  /// Adds the rows of a later part of the same run.
  void append(const Trace& part);
};

/// One for each `width` values.
std::vector<uint64_t> row_digests(std::span<const float> values, int64_t width, ThreadPool& pool);

/// The part of a digest that goldens keep for each layer, and that tables show.
inline std::string short_digest(const std::string& digest) {
  return digest.substr(0, 16);
}

}  // namespace lockstep
