#include "engine/graph/builder.h"

#include <algorithm>
#include <utility>

namespace lockstep {

ValueId GraphBuilder::input(const std::string& name, const TensorType& type) {
  return add_root(Origin::kInput, name, type);
}

ValueId GraphBuilder::state(const std::string& name, const TensorType& type) {
  return add_root(Origin::kState, name, type);
}

ValueId GraphBuilder::weight(const std::string& name, const TensorType& type) {
  if (!weights_.contains(name)) {
    weights_[name] = add_root(Origin::kWeight, name, type);
  }
  return weights_[name];
}

ValueId GraphBuilder::apply(const std::string& role, const Op& op,
                            const std::vector<ValueId>& inputs) {
  Node node{op, inputs, {}, role, layer_};
  const std::string name = node.name();
  const bool name_is_new = node_names_.insert(name).second;
  LOCKSTEP_ASSERT(name_is_new);

  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const ValueId input : inputs) {
    types.push_back(type_of(input));
  }
  const TensorType type = with_context(name, [&] { return infer(op, types); });

  const bool writes_state = aliasing_of(op) == Aliasing::kAlways || is_recurrent(op);
  LOCKSTEP_ASSERT(!writes_state || graph_.root_of(inputs[0]).origin == Origin::kState);
  if (aliasing_of(op) == Aliasing::kAlways) {
    node.output = add(whole_view(inputs[0]));
  } else {
    node.output = add_root(Origin::kResult, name, type);
  }
  graph_.nodes_.push_back(node);
  return node.output;
}

ValueId GraphBuilder::columns(ValueId x, int64_t first, int64_t count) {
  Value view = whole_view(x);
  const int last = view.type.shape.rank() - 1;
  LOCKSTEP_ASSERT(last > 0 && first + count <= view.type.shape.width());
  view.offset += first * view.strides[last];
  view.type.shape[last] = count;
  return add(view);
}

ValueId GraphBuilder::split_heads(ValueId x, int64_t heads) {
  Value view = whole_view(x);
  const Shape shape = view.type.shape;
  LOCKSTEP_ASSERT(shape.rank() == 2 && shape.width() % heads == 0);
  const int64_t head_dim = shape.width() / heads;
  view.type.shape = {shape[0], heads, head_dim};
  view.strides = {view.strides[0], head_dim * view.strides[1], view.strides[1]};
  return add(view);
}

ValueId GraphBuilder::merge_heads(ValueId x) {
  Value view = whole_view(x);
  const Shape shape = view.type.shape;
  LOCKSTEP_ASSERT(shape.rank() == 3 && view.strides[1] == shape[2] * view.strides[2]);
  view.type.shape = {shape[0], shape[1] * shape[2]};
  view.strides = {view.strides[0], view.strides[2]};
  return add(view);
}

ValueId GraphBuilder::split_sequences(ValueId x, int64_t length) {
  Value view = whole_view(x);
  const Shape shape = std::exchange(view.type.shape, {kSequences, length});
  LOCKSTEP_ASSERT(shape[0] == kTokens);
  for (int axis = 1; axis < shape.rank(); ++axis) {
    view.type.shape.push_back(shape[axis]);
  }
  std::shift_right(view.strides.begin(), view.strides.end(), 1);
  view.strides[0] = length * view.strides[1];
  return add(view);
}

ValueId GraphBuilder::transposed(ValueId x, int first_axis, int second_axis) {
  Value view = whole_view(x);
  LOCKSTEP_ASSERT(0 < first_axis && first_axis < second_axis &&
                  second_axis < view.type.shape.rank());
  std::swap(view.type.shape[first_axis], view.type.shape[second_axis]);
  std::swap(view.strides[first_axis], view.strides[second_axis]);
  return add(view);
}

ValueId GraphBuilder::reshaped(ValueId x, const Shape& shape) {
  Value view = whole_view(x);
  LOCKSTEP_ASSERT(view.strides == contiguous_strides(view.type));
  if (shape == view.type.shape) {
    return x;
  }
  view.type.shape = shape;
  view.strides = contiguous_strides(view.type);
  return add(view);
}

Graph GraphBuilder::finish(const std::vector<ValueId>& outputs) && {
  for (const ValueId output : outputs) {
    LOCKSTEP_ASSERT(graph_.root_of(output).origin == Origin::kResult);
  }
  graph_.outputs_ = outputs;
  int layer = 0;
  int layers = 1;
  for (Node& node : graph_.nodes_) {
    node.depth.layer = layer = node.layer == kNoLayer ? layer : node.layer;
    layers = std::max(layers, layer + 1);
  }
  for (Node& node : graph_.nodes_) {
    node.depth.layers = layers;
  }
  return std::move(graph_);
}

ValueId GraphBuilder::add_root(Origin origin, const std::string& name, const TensorType& type) {
  return add({origin, name, type, static_cast<ValueId>(graph_.values_.size())});
}

ValueId GraphBuilder::add(Value value) {
  graph_.values_.push_back(std::move(value));
  return static_cast<ValueId>(graph_.values_.size() - 1);
}

Value GraphBuilder::whole_view(ValueId x) const {
  Value view = graph_.value(x);
  LOCKSTEP_ASSERT(view.origin != Origin::kWeight);
  for (int axis = 1; axis < view.type.shape.rank(); ++axis) {
    LOCKSTEP_ASSERT(view.type.shape[axis] > 0);
  }
  if (view.origin != Origin::kView) {
    view.origin = Origin::kView;
    view.strides = contiguous_strides(view.type);
  }
  return view;
}

}  // namespace lockstep
