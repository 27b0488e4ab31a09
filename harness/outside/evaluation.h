// What an engine showed of one evaluation.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/trace/trace.h"
#include "reference/oracle/array.h"

namespace lockstep {

/// What to show beside the logits.
struct Watch {
  enum class Nodes : uint8_t { kNone, kLayers, kAll };

  Nodes nodes = Nodes::kNone;
  std::vector<std::string> keep;      ///< Nodes whose values are wanted.
  std::vector<int64_t> operand_rows;  ///< Tokens of the evaluation.
};

/// One token's share of a node whose op the oracle knows, as docs/reference/protocol.md lists it.
struct NodeOperands {
  std::string name;
  std::string op;
  int layer = kNoLayer;
  std::string weight;  ///< Its name in the model's file.
  int64_t expert = 0;
  float parameter = 0;  ///< Epsilon, or the scale.
  std::map<std::string, oracle::Array> parts;
};

using Operands = std::vector<NodeOperands>;

Operands read_operands(const std::filesystem::path& path);

/// A node's rows, by the evaluation's tokens.
struct SeenNode {
  TracedNode node;
  std::vector<int64_t> rows;  ///< -1 for a token that has none.

  bool has(int64_t token) const { return rows[token] >= 0; }
  uint64_t digest(int64_t token) const { return node.digests[rows[token]]; }
  /// Empty if they were not kept.
  std::span<const float> values(int64_t token) const;
  std::string kernel(int64_t token) const { return node.kernel_at(rows[token]); }
  bool is_layer_output() const;
  bool is_logits() const;
};

struct Evaluation {
  std::vector<SeenNode> nodes;
  std::vector<Operands> operands;  ///< For each of the rows that were asked for.
};

/// The nodes of `trace` that are not absent, with their rows for `tokens`. Throws an InputError if
/// it has another token in one of their places.
std::vector<SeenNode> line_up_nodes(Trace trace, std::span<const TraceRow> tokens);

}  // namespace lockstep
