// The computation of a model: built once, never changed, and open only in the extents of Symbol.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/ops/op.h"
#include "engine/tensor/view.h"

namespace lockstep {

enum class ValueId : int32_t {};
enum class NodeId : int32_t {};

/// Where a value's memory comes from.
enum class Origin : uint8_t {
  kInput,   ///< Filled by the caller before each evaluation.
  kWeight,  ///< A tensor of the model, by name.
  kState,   ///< Kept from one evaluation to the next.
  kResult,  ///< The output of a node.
  kView,    ///< A window on another value's memory.
};

struct Value {
  Origin origin;
  std::string name;
  TensorType type;
  /// The value that owns the memory: this one, unless it is a view.
  ValueId root;
  /// A view's place in that memory. Other values are contiguous.
  int64_t offset = 0;
  Strides strides{};
};

inline constexpr int kNoLayer = -1;

/// The layer that a node stays with when a model is spread over devices, and how many there are.
/// A node of no layer goes with the last one before it, or else with the first.
struct Depth {
  int layer = 0;
  int layers = 1;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  ValueId output;
  std::string role;  ///< Its job in a layer, such as "attn_q".
  int layer = kNoLayer;
  Depth depth;

  /// "blk.3.attn_q", unique in its graph.
  std::string name() const;
  /// Whether it is part of the experts' own work, which `n-cpu-moe` keeps on the host.
  bool serves_experts() const { return role.starts_with("expert_"); }
};

class Graph {
 public:
  /// In an order in which they can run.
  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& node(NodeId id) const { return nodes_[static_cast<size_t>(id)]; }
  const std::vector<Value>& values() const { return values_; }
  const Value& value(ValueId id) const { return values_[static_cast<size_t>(id)]; }
  const Value& root_of(ValueId id) const { return value(value(id).root); }
  /// The results that the caller reads.
  const std::vector<ValueId>& outputs() const { return outputs_; }

  /// The value as it lies in `memory`, which is its root's.
  TensorView view(ValueId id, const Counts& counts, std::byte* memory) const;

  /// What a node's rows stand for: kTokens, kOutputs or kSequences. A weight's gradient has a fixed
  /// number of them.
  int64_t rows_of(const Node& node) const;
  int64_t count_rows(const Node& node, const Counts& counts) const {
    return Shape{rows_of(node)}.bound(counts)[0];
  }

 private:
  friend class GraphBuilder;
  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<ValueId> outputs_;
};

}  // namespace lockstep
