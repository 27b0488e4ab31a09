#include "harness/run/layer_recorder.h"

#include <algorithm>

#include "engine/models/forward.h"
#include "harness/support/process.h"

namespace lockstep {

bool is_layer_output(const Node& node) {
  return node.role == kLayerOutputRole;
}

void LayerRecorder::after(const Node& node, const KernelCall& call) {
  heartbeat();
  values_.after(node, call);
}

void LayerRecorder::collect(int64_t tokens, int64_t outputs) {
  plan_.for_each_node([&](const Step& step, Device& /*device*/) {
    const Node& node = *step.node;
    if (const int64_t rows = plan_.graph->count_rows(node, {tokens, outputs}); rows > 0) {
      kernels_.insert(&step.kernels().select(rows));
    }
    if (is_layer_output(node)) {
      std::ranges::copy(values_.values(node, tokens, outputs),
                        std::back_inserter(recording_.layers[node.layer]));
    }
  });
}

KernelSet LayerRecorder::kernels() const {
  KernelSet named;
  for (const Kernel* kernel : kernels_) {
    named[kernel->name] = kernel->guarantee;
  }
  return named;
}

}  // namespace lockstep
