#include "reference/oracle/graph.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "reference/oracle/products.h"

namespace lockstep::oracle {
namespace {

/// Calls `visit(i, at)` for each element i of a value, which lies at `at` in its root.
template <typename Visit>
void for_each_element(const Graph& graph, ValueId id, const Counts& counts, const Visit& visit) {
  const TensorView view = graph.view(id, counts, nullptr);
  const int64_t element_bytes = info(view.dtype).block_bytes;
  const int64_t step = view.strides[view.shape.rank() - 1] / element_bytes;
  const int64_t width = view.shape.width();
  for (int64_t row = 0, rows = view.shape.rows(); row < rows; ++row) {
    const int64_t start = (graph.value(id).offset + view.row_offset(row)) / element_bytes;
    for (int64_t i = 0; i < width; ++i) {
      visit(row * width + i, start + i * step);
    }
  }
}

class Evaluation {
 public:
  Evaluation(const Graph& graph, GraphRequest request)
      : graph_(graph), request_(std::move(request)), memory_(std::move(request_.inputs)) {
    std::set<ValueId> needed;
    if (request_.last) {
      needed.insert(graph.value(*request_.last).root);
    }
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
      const ValueId root = graph.value(node->output).root;
      if (request_.last && (!needed.contains(root) || memory_.contains(root))) {
        continue;
      }
      nodes_.push_back(&*node);
      for (const ValueId input : node->inputs) {
        needed.insert(graph.value(input).root);
        last_reader_.try_emplace(graph.value(input).root, &*node);
      }
    }
    std::ranges::reverse(nodes_);
  }

  Array run(ThreadPool& pool) {
    for (const Node* node : std::span(nodes_).first(nodes_.size() - 1)) {
      store(*node, compute(*node, pool));
    }
    return compute(*nodes_.back(), pool);
  }

 private:
  Array compute(const Node& node, ThreadPool& pool) {
    const Value& first = graph_.value(node.inputs.front());
    const bool streams =
        first.origin == Origin::kWeight && streams_its_weight(node.op) && !request_.adjust;
    std::vector<Array> inputs;
    inputs.reserve(node.inputs.size());
    Request request{.pool = &pool, .state_stretch = request_.state_stretch};
    for (const ValueId input : node.inputs) {
      inputs.push_back(streams && inputs.empty() ? Array{first.type} : read(input));
      request.inputs.push_back(&inputs.back());
    }
    if (request_.before) {
      request_.before(node, inputs);
    }
    Array result = streams ? with_stored_weight(node.op, request_.weight(first.name), request)
                           : evaluate(node.op, request).result;
    request_.observe(node, result);
    return result;
  }

  /// A result, unlike the state, is all of its root.
  void store(const Node& node, Array result) {
    if (graph_.value(node.output).origin == Origin::kResult) {
      memory_[node.output] = std::move(result.values);
    } else {
      std::vector<double>& stored = memory_of(node.output);
      for_each_element(graph_, node.output, request_.counts,
                       [&](int64_t i, int64_t at) { stored[at] = result.values[i]; });
    }
    for (const ValueId input : node.inputs) {
      if (last_reader_.at(graph_.value(input).root) == &node) {
        memory_.erase(graph_.value(input).root);
      }
    }
  }

  std::vector<double>& memory_of(ValueId id) {
    const Value& root = graph_.root_of(id);
    return memory_
        .try_emplace(root.root, root.type.shape.bound(request_.counts).elements(), std::nan(""))
        .first->second;
  }

  Array read(ValueId id) {
    const Value& value = graph_.value(id);
    if (value.origin == Origin::kWeight) {
      Array weight = decode(value.type, request_.weight(value.name).read_all());
      if (request_.adjust) {
        request_.adjust(value.name, weight);
      }
      return weight;
    }
    const TensorType type{value.type.dtype, value.type.shape.bound(request_.counts)};
    if (value.origin == Origin::kResult) {
      return {type, memory_of(id)};
    }
    Array array{type, std::vector<double>(type.shape.elements())};
    const std::vector<double>& stored = memory_of(id);
    for_each_element(graph_, id, request_.counts,
                     [&](int64_t i, int64_t at) { array.values[i] = stored[at]; });
    return array;
  }

  const Graph& graph_;
  GraphRequest request_;
  std::map<ValueId, std::vector<double>> memory_;  ///< Of each live root.
  std::vector<const Node*> nodes_;                 ///< Those to run.
  std::map<ValueId, const Node*> last_reader_;
};

}  // namespace

Array evaluate(const Graph& graph, GraphRequest request, ThreadPool& pool) {
  return Evaluation(graph, std::move(request)).run(pool);
}

}  // namespace lockstep::oracle
