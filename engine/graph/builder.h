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

  // Views cost nothing. Only their first extent may be a Symbol.

  /// [rows, width] to columns [first, first + count).
  ValueId columns(ValueId x, int64_t first, int64_t count);
  /// [rows, heads * head_width] to [rows, heads, head_width].
  ValueId split_heads(ValueId x, int64_t heads);
  /// The reverse, for heads that follow one another.
  ValueId merge_heads(ValueId x);
  /// With the last two axes exchanged.
  ValueId transposed(ValueId x);

  TensorType type_of(ValueId id) const { return graph_.value(id).type; }

  Graph finish(ValueId output) &&;

 private:
  ValueId add_root(Origin origin, const std::string& name, const TensorType& type);
  ValueId add(Value value);
  /// A view of all of `x`, to be narrowed and added.
  Value whole_view(ValueId x) const;

  Graph graph_;
  int layer_ = kNoLayer;
  std::map<std::string, ValueId> weights_;
  std::set<std::string> node_names_;
};

}  // namespace lockstep
