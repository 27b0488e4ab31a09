// A graph in float64, with nothing rounded on the way unless the caller does that.
#pragma once

#include <functional>
#include <map>

#include "engine/graph/graph.h"
#include "engine/tensor/source.h"
#include "reference/oracle/truth.h"

namespace lockstep::oracle {

struct GraphRequest {
  Counts counts;
  /// The graph's inputs, and any results that are given and so are not computed.
  std::map<ValueId, std::vector<double>> inputs;
  /// A weight is decoded for the node that reads it, and then let go.
  std::function<const TensorSource&(const std::string& name)> weight;
  /// May change a node's inputs. A matrix of weights has only its type.
  std::function<void(const Node&, std::vector<Array>& inputs)> before;
  /// Sees each node's output, and may change it.
  std::function<void(const Node&, Array& output)> observe;
  /// May change a weight once it is decoded.
  std::function<void(const std::string& name, Array& weight)> adjust;
  double state_stretch = 0;  ///< As in a Request.
  /// Only the nodes that this value needs are run.
  std::optional<ValueId> last;
};

/// One evaluation, which gives the output of its last node. State starts as NaN, so reading what
/// was never written shows.
Array evaluate(const Graph& graph, GraphRequest request, ThreadPool& pool);

}  // namespace lockstep::oracle
