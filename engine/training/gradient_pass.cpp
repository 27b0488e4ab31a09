#include "engine/training/gradient_pass.h"

#include <algorithm>
#include <numeric>

#include "engine/backends/registry.h"

namespace lockstep {

GradientPass::GradientPass(const GradientGraph& graph, Weights& weights, Runtime& runtime,
                           int64_t sequences, const NodeFilter& kept)
    : graph_(graph),
      executor_(make_plan(graph.graph(), graph.counts_for(sequences), runtime, host_device(), kept),
                runtime, weights) {}

double GradientPass::run(std::span<const Sequence> sequences, float scale) {
  LOCKSTEP_ASSERT(std::ssize(sequences) == plan().capacity.sequences);
  for (const auto& [id, tensor] : graph_.inputs_for(sequences, scale)) {
    std::ranges::copy(tensor.bytes(), executor_.input<std::byte>(id));
  }
  executor_.run(plan().capacity.tokens, 0);
  const std::span<const float> losses = values(graph_.losses());
  return scale * std::accumulate(losses.begin(), losses.end(), 0.0);
}

std::span<const float> GradientPass::values(ValueId output) const {
  const Shape shape = graph_.graph().value(output).type.shape.bound(plan().capacity);
  return {executor_.output(output), static_cast<size_t>(shape.elements())};
}

}  // namespace lockstep
