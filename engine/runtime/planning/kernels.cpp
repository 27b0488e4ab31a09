// Which kernels serve each step, and what they need.
#include <algorithm>

#include "engine/runtime/planning/passes.h"

namespace lockstep {

int64_t most_scratch(const Plan& plan, const Step& step, Stream& stream) {
  int64_t bytes = 0;
  for (const Kernel* kernel : step.kernels().kernels()) {
    Counts counts = plan.capacity;
    counts.tokens = std::min(counts.tokens, kernel->max_tokens);
    counts.outputs = std::min(counts.outputs, kernel->max_tokens);
    KernelCall call = plan.fused_call(step, counts);
    call.stream = &stream;
    bytes = std::max(bytes, kernel->scratch_bytes(call));
  }
  return bytes;
}

void choose_kernels(Plan& plan, Runtime& runtime) {
  for (Segment& segment : plan.segments) {
    for (Step& step : segment.steps) {
      step.dispatch = with_context(step.node->name(), [&] {
        return Dispatch(*step.backend, plan.call(step, plan.capacity));
      });
      if (step.kind != Step::Kind::kGathered) {
        step.scratch_bytes = most_scratch(plan, step, runtime.stream(*segment.device));
      }
    }
  }
}

void choose_dequantised(Plan& plan, int64_t budget) {
  for (Segment& segment : plan.segments) {
    for (Step& step : segment.steps) {
      const std::optional<Dequantiser>& dequantiser = step.dispatch.kernels().front()->dequantiser;
      if (dequantiser && step.kind != Step::Kind::kGathered &&
          plan.slots[step.inputs[0].slot].origin == Origin::kWeight) {
        const int64_t bytes = dequantiser->bytes(plan.call(step, plan.capacity).inputs[0]);
        step.dequantised_bytes = bytes <= budget ? bytes : 0;
        budget -= step.dequantised_bytes;
      }
    }
  }
}

}  // namespace lockstep
