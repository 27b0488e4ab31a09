#include "harness/trace/trace.h"

#include <algorithm>

#include <fmt/format.h>

#include "engine/backends/cpu/digests.h"
#include "engine/models/forward.h"

namespace lockstep {
namespace {

template <typename Element>
void extend(std::vector<Element>& all, const std::vector<Element>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

/// `whole` does not have the rows of `part` yet.
void append_node(const Trace& whole, TracedNode& all, const Trace& part, const TracedNode& node) {
  const std::vector<TraceRow>& before = whole.rows_of(all);
  const bool in_step = all.own_rows.empty() && node.own_rows.empty() &&
                       all.per_output == node.per_output && all.digests.size() == before.size();
  const int64_t first = node.digests.empty() ? std::ssize(before) : std::ssize(all.digests);
  for (const KernelLog::Use& use : node.kernels.uses) {
    all.kernels.add(first + use.first_row, use.name);
  }
  if (!node.own_rows.empty() || (!in_step && !node.digests.empty())) {
    if (all.own_rows.empty()) {
      all.own_rows.assign(before.begin(), before.begin() + std::ssize(all.digests));
    }
    extend(all.own_rows, part.rows_of(node));
  }
  extend(all.digests, node.digests);
  extend(all.values, node.values);
}

}  // namespace

Location location_of(const Node& node) {
  return {node.name(), std::string(name_of(node.op)), node.layer};
}

void KernelLog::add(int64_t first_row, const std::string& name) {
  if (uses.empty() || uses.back().name != name) {
    uses.push_back({first_row, name});
  }
}

std::string KernelLog::at(int64_t row) const {
  std::string found;
  for (const Use& use : uses) {
    found = use.first_row <= row ? use.name : found;
  }
  return found;
}

bool Location::is_model_output() const {
  return node == kLogitsRole || node == kEmbeddingsRole;
}

bool TracedNode::is_model_output() const {
  return location().is_model_output();
}

bool TracedNode::is_logits() const {
  return name == kLogitsRole;
}

bool TracedNode::is_layer_output() const {
  return name.ends_with(kLayerOutputRole) &&
         name == fmt::format("blk.{}.{}", layer, kLayerOutputRole);
}

std::span<const float> TracedNode::row(int64_t index) const {
  if (values.empty()) {
    return {};
  }
  const size_t width = row_shape.elements();
  return std::span(values).subspan(index * width, width);
}

void TracedNode::set_values(std::span<const float> all, ThreadPool& pool) {
  values.assign(all.begin(), all.end());
  digests = row_digests(values, row_shape.elements(), pool);
}

const std::vector<TraceRow>& Trace::rows_of(const TracedNode& node) const {
  if (!node.own_rows.empty()) {
    return node.own_rows;
  }
  return node.per_output ? outputs : tokens;
}

const TracedNode* Trace::logits() const {
  const TracedNode* output = model_output();
  return output != nullptr && output->is_logits() ? output : nullptr;
}

const TracedNode* Trace::model_output() const {
  const auto found =
      std::find_if(nodes.rbegin(), nodes.rend(), std::mem_fn(&TracedNode::is_model_output));
  return found == nodes.rend() ? nullptr : &*found;
}

void Trace::append(const Trace& part) {
  // An engine may show a node in some evaluations only. A new one goes after the one before it.
  auto next = nodes.begin();
  for (const TracedNode& node : part.nodes) {
    auto found = next != nodes.end() && next->name == node.name
                     ? next
                     : std::ranges::find(nodes, node.name, &TracedNode::name);
    if (found == nodes.end()) {
      found = nodes.insert(next, {node.name, node.op, node.layer, node.per_output, node.row_shape});
    }
    append_node(*this, *found, part, node);
    next = found + 1;
  }
  extend(tokens, part.tokens);
  extend(outputs, part.outputs);
}

std::vector<uint64_t> row_digests(std::span<const float> values, int64_t width, ThreadPool& pool) {
  std::vector<uint64_t> digests(values.empty() ? 0 : values.size() / width);
  if (!digests.empty()) {
    const TensorType type{DType::kF32, {std::ssize(digests), width}};
    cpu::digest_rows(TensorView::contiguous(type, const_cast<float*>(values.data())),
                     digests.data(), pool);
  }
  return digests;
}

}  // namespace lockstep
