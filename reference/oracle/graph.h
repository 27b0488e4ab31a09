// A whole graph in float64, with nothing rounded on the way.
#pragma once

#include <functional>
#include <map>

#include "engine/graph/graph.h"
#include "engine/tensor/source.h"
#include "reference/oracle/truth.h"

namespace lockstep::oracle {

struct GraphRequest {
  Counts counts;
  std::map<ValueId, std::vector<double>> inputs;
  /// A weight is decoded for the node that reads it, and then let go.
  std::function<const TensorSource&(const std::string& name)> weight;
  /// Sees each node's output.
  std::function<void(const Node&, const Array&)> observe;
  /// May change a weight once it is decoded.
  std::function<void(const std::string& name, Array& weight)> adjust;
  /// The evaluation ends with the node that makes this.
  std::optional<ValueId> last;
};

/// One evaluation. State starts as NaN, so reading what was never written shows.
void evaluate(const Graph& graph, GraphRequest request, ThreadPool& pool);

}  // namespace lockstep::oracle
