#include "reference/oracle/graph.h"

#include <cmath>
#include <utility>

namespace lockstep::oracle {
namespace {

/// Calls `visit(i, at)` for each element i of a value, which lies at `at` in its root.
template <typename Visit>
void for_each_element(const Graph& graph, ValueId id, const Counts& counts, const Visit& visit) {
  const TensorView view = graph.view(id, counts, nullptr);
  const int64_t element_bytes = info(view.dtype).block_bytes;
  const int64_t step = view.strides[view.shape.rank() - 1] / element_bytes;
  for (int64_t row = 0; row < view.shape.rows(); ++row) {
    const int64_t start = (graph.value(id).offset + view.row_offset(row)) / element_bytes;
    for (int64_t i = 0; i < view.shape.width(); ++i) {
      visit(row * view.shape.width() + i, start + i * step);
    }
  }
}

class Evaluation {
 public:
  Evaluation(const Graph& graph, GraphRequest request)
      : graph_(graph), request_(std::move(request)), memory_(std::move(request_.inputs)) {
    for (const Node& node : graph.nodes()) {
      for (const ValueId input : node.inputs) {
        last_reader_[graph.value(input).root] = &node;
      }
    }
  }

  void run(const Node& node, ThreadPool& pool) {
    std::vector<Array> inputs;
    inputs.reserve(node.inputs.size());
    Request request{.pool = &pool};
    for (const ValueId input : node.inputs) {
      request.inputs.push_back(&inputs.emplace_back(read(input)));
    }
    const Array result = evaluate(node.op, request).result;
    request_.observe(node, result);

    std::vector<double>& stored = memory_of(node.output);
    for_each_element(graph_, node.output, request_.counts,
                     [&](int64_t i, int64_t at) { stored[at] = result.values[i]; });
    for (const ValueId input : node.inputs) {
      if (last_reader_.at(graph_.value(input).root) == &node) {
        memory_.erase(graph_.value(input).root);
      }
    }
  }

 private:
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
    Array array{type, std::vector<double>(type.shape.elements())};
    const std::vector<double>& stored = memory_of(id);
    for_each_element(graph_, id, request_.counts,
                     [&](int64_t i, int64_t at) { array.values[i] = stored[at]; });
    return array;
  }

  const Graph& graph_;
  GraphRequest request_;
  std::map<ValueId, std::vector<double>> memory_;  ///< Of each live root.
  std::map<ValueId, const Node*> last_reader_;
};

}  // namespace

void evaluate(const Graph& graph, GraphRequest request, ThreadPool& pool) {
  const std::optional<ValueId> last = request.last;
  Evaluation evaluation(graph, std::move(request));
  for (const Node& node : graph.nodes()) {
    evaluation.run(node, pool);
    if (node.output == last) {
      return;
    }
  }
}

}  // namespace lockstep::oracle
