#include "harness/explain/graph_subject.h"

#include <algorithm>

#include "engine/base/machine.h"
#include "harness/trace/cache_rows.h"

namespace lockstep {

using enum Operand::Kind;

GraphSubject::GraphSubject(std::string name, Model& model, const Graph& graph,
                           const ModelInputs& inputs, const Counts& counts)
    : name_(std::move(name)),
      model_(model),
      graph_(graph),
      cells_(inputs.cells),
      counts_(counts),
      pool_(available_cores()) {
  for (size_t index = 0; index < graph.nodes().size(); ++index) {
    producers_[graph.value(graph.nodes()[index].output).root] = index;
  }
}

std::vector<size_t> GraphSubject::reads(size_t node) const {
  std::vector<size_t> earlier;
  for (const ValueId id : nodes()[node].inputs) {
    const auto producer = producers_.find(graph_.value(id).root);
    if (producer != producers_.end() && producer->second != node) {
      earlier.push_back(producer->second);
    }
  }
  return earlier;
}

Site GraphSubject::site(size_t index, const NodeValues& values) {
  const Node& node = nodes()[index];
  Site site{{.op = node.op, .role = node.role, .layer = node.layer, .depth = node.depth}};
  for (const ValueId id : node.inputs) {
    site.problem.operands.push_back(operand(index, id, values));
  }
  site.stretches = [this, &node](int64_t batch) { return stretches(node, batch); };
  return site;
}

Operand GraphSubject::operand(size_t node, ValueId id, const NodeValues& values) {
  const Value& root = graph_.root_of(id);
  if (root.origin == Origin::kWeight) {
    return weight(root.name);
  }
  const bool per_token = graph_.value(id).type.shape[0] == graph_.rows_of(nodes()[node]);
  if (root.origin == Origin::kInput) {
    return {per_token ? kPerToken : kShared, input(id)};
  }
  const size_t producer = producers_.at(root.root);
  if (root.origin == Origin::kState) {
    return cache(id, producer == node ? nullptr : values[producer].get());
  }
  const TensorView view = graph_.view(id, counts_, values[producer]->view().data);
  return {per_token ? kPerToken : kShared, Tensor(view),
          view.is_contiguous() ? 0 : view.strides[0]};
}

/// Kernels read the device's own copy, as in the model. The bytes are for the oracle.
Operand GraphSubject::weight(const std::string& name) {
  const TensorSource& source = model_.source().tensors.at(name);
  if (name != weight_name_) {
    weight_name_ = name;
    weight_ = Tensor(source.type);
    const int64_t rows = source.type.shape.rows();
    const int64_t step = source.rows_per_piece();
    pool_.for_each(ceil_div(rows, step), [&](int64_t piece, int /*worker*/) {
      source.read_rows(piece * step, min64(step, rows - piece * step),
                       weight_.data() + piece * step * source.type.row_bytes());
    });
  }
  return {kWeight, weight_, 0, [this, name](Device& device, ThreadPool& pool) {
            return model_.weights().address(device, name, pool);
          }};
}

/// With NaN in every cell but those of `rows`, which may be null.
Operand GraphSubject::cache(ValueId id, const Tensor* rows) const {
  const TensorView view = graph_.view(id, counts_, nullptr);
  const Shape& shape = view.shape;
  const Tensor cells = input(cells_);
  Tensor cache(view.type());
  std::fill_n(cache.data(), cache.bytes().size(), kPoison);
  for (int64_t line = 0; rows != nullptr && line < tokens() * shape[1]; ++line) {
    const int64_t offset =
        cell_offset(shape, cells.values<int32_t>()[line / shape[1]], line % shape[1]);
    info(view.dtype)
        .encode(&rows->values<float>()[line * shape.width()], shape.width(),
                cache.data() + bytes_of(view.dtype, offset));
  }
  return {view.has_dense_rows() ? kShared : kKeyCache, std::move(cache)};
}

}  // namespace lockstep
