#include "engine/graph/graph.h"

namespace lockstep {

std::string Node::name() const {
  return layer == kNoLayer ? role : fmt::format("blk.{}.{}", layer, role);
}

TensorView Graph::view(ValueId id, const Counts& counts, std::byte* memory) const {
  const Value& described = value(id);
  const TensorType type{described.type.dtype, described.type.shape.bound(counts)};
  TensorView result = TensorView::contiguous(type, memory);
  if (described.origin == Origin::kView) {
    result.data = memory == nullptr ? nullptr : memory + described.offset;
    result.strides = described.strides;
  }
  return result;
}

int64_t Graph::rows_of(const Node& node) const {
  return aliasing_of(node.op) == Aliasing::kAlways ? kTokens : value(node.output).type.shape[0];
}

}  // namespace lockstep
