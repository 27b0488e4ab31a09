#include "engine/runtime/plan_memory.h"

namespace lockstep {

PlanMemory::PlanMemory(const Plan& plan, Runtime& runtime, Weights& weights)
    : plan_(plan), weights_(weights.load(plan, runtime)) {
  const RuntimeOptions& options = runtime.options();
  for (const auto& [device, bytes] : plan.arena_bytes) {
    arenas_[device] = device->allocate(bytes, "the KV cache and activations");
    if (options.poison || options.zero_memory) {
      Stream& stream = runtime.stream(*device);
      stream.fill(arenas_[device].get(), options.poison ? kPoison : std::byte{0}, bytes);
      stream.finish();  // Another device may be the first to write here.
    }
  }
  for (size_t index = 0; index < plan.slots.size(); ++index) {
    const Slot& slot = plan.slots[index];
    addresses_.push_back(slot.origin == Origin::kWeight
                             ? weights_.packed.at(index)->get()
                             : arenas_.at(slot.device).get() + slot.offset);
  }
}

KernelCall PlanMemory::complete(KernelCall call, const Step& step, Stream& stream) const {
  call.scratch = arenas_.at(plan_.slots[step.output].device).get() + step.scratch_offset;
  call.stream = &stream;
  if (step.dequantised_bytes > 0) {
    call.dequantised = weights_.dequantised.at(step.inputs[0].slot)->get();
  }
  return call;
}

}  // namespace lockstep
