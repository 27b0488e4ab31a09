// Builds a Graph node by node, validating each.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace lockstep {

class GraphBuilder {
 public:
  ValueId input(const std::string& name, const TensorType& type);
  ValueId state(const std::string& name, const TensorType& type);
  /// The same name gives the same value, so tied weights are stored once.
  ValueId weight(const std::string& name, const TensorType& type);

  /// The layer of the nodes that follow, or kNoLayer.
  void enter_layer(int layer) { layer_ = layer; }
  int layer() const { return layer_; }

  ValueId apply(const std::string& role, const Op& op, const std::vector<ValueId>& inputs);
  /// The node that the last apply() added.
  NodeId last_node() const { return static_cast<NodeId>(graph_.nodes_.size() - 1); }

  // Views cost nothing. Only their first extent may be a Symbol.

  /// Columns [first, first + count) of each row.
  ValueId columns(ValueId x, int64_t first, int64_t count);
  /// [rows, heads * head_dim] to [rows, heads, head_dim].
  ValueId split_heads(ValueId x, int64_t heads);
  /// The reverse, for heads that follow one another.
  ValueId merge_heads(ValueId x);
  /// [tokens, ...] to [sequences, length, ...], for sequences that follow one another.
  ValueId split_sequences(ValueId x, int64_t length);
  /// With two axes exchanged, of which neither is the first.
  ValueId transposed(ValueId x, int first_axis, int second_axis);
  /// A contiguous value's elements in another shape, which the caller knows to hold as many.
  ValueId reshaped(ValueId x, const Shape& shape);

  TensorType type_of(ValueId id) const { return graph_.value(id).type; }

  /// As it is so far.
  const Graph& graph() const { return graph_; }

  Graph finish(const std::vector<ValueId>& outputs) &&;

 private:
  ValueId add_root(Origin origin, const std::string& name, const TensorType& type);
  ValueId add(Value value);
  /// A view of all of `x`, for the caller to adjust and add.
  Value whole_view(ValueId x) const;

  Graph graph_;
  int layer_ = kNoLayer;
  std::map<std::string, ValueId> weights_;
  std::set<std::string> node_names_;
};

}  // namespace lockstep
