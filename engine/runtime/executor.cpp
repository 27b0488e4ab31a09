#include "engine/runtime/executor.h"

#include <utility>

#include "engine/base/float_mode.h"

namespace lockstep {

Executor::Executor(Plan plan, Runtime& runtime, Weights& weights)
    : plan_(std::move(plan)),
      runtime_(runtime),
      counts_(plan_.capacity),
      calls_(plan_.steps.size()) {
  weights.load(plan_, runtime.pool());
  for (const auto& [device, bytes] : plan_.arena_bytes) {
    arenas_[device] = device->allocate(bytes, "the KV cache and activations");
    if (const RuntimeOptions& options = runtime.options(); options.poison || options.zero_memory) {
      runtime.stream(*device).fill(arenas_[device].get(), options.poison ? kPoison : std::byte{0},
                                   bytes);
    }
  }
  for (const Slot& slot : plan_.slots) {
    const Value& value = plan_.graph->value(slot.root);
    addresses_.push_back(value.origin == Origin::kWeight
                             ? weights.address(*slot.device, value.name, runtime.pool())
                             : arenas_.at(slot.device).get() + slot.offset);
  }
  bind(counts_.tokens, counts_.outputs);
}

void Executor::run(int64_t tokens, int64_t outputs, Observer* observer) {
  LOCKSTEP_ASSERT(tokens <= plan_.capacity.tokens && outputs <= plan_.capacity.outputs);
  set_float_mode();
  if (tokens != counts_.tokens || outputs != counts_.outputs) {
    bind(tokens, outputs);
  }
  for (size_t index = 0; index < calls_.size(); ++index) {
    const Step& step = plan_.steps[index];
    const KernelCall& call = calls_[index];
    for (const Transfer& transfer : step.before) {
      copy(transfer);
    }
    if (call.tokens == 0) {
      continue;
    }
    if (runtime_.options().poison) {
      poison(step, call);
    }
    const Kernel& kernel = step.dispatch.select(call.tokens);
    if (observer != nullptr) {
      observer->before(*step.node, kernel, call);
    }
    kernel.run(call);
    if (observer != nullptr) {
      observer->after(*step.node, kernel, call);
    }
    for (const Transfer& transfer : step.after) {
      copy(transfer);
    }
  }
}

void Executor::bind(int64_t tokens, int64_t outputs) {
  counts_.tokens = tokens;
  counts_.outputs = outputs;
  for (size_t index = 0; index < calls_.size(); ++index) {
    const Step& step = plan_.steps[index];
    Device& device = *step.backend->device;
    calls_[index] = plan_.call(step, counts_, addresses_);
    calls_[index].scratch = arenas_.at(&device).get() + step.scratch_offset;
    calls_[index].stream = &runtime_.stream(device);
  }
}

void Executor::copy(const Transfer& transfer) {
  const Slot& from = plan_.slots[transfer.from];
  const Slot& to = plan_.slots[transfer.to];
  const int64_t bytes = plan_.graph->view(from.root, counts_, nullptr).type().bytes();
  if (to.device == plan_.slots[plan_.output].device) {
    runtime_.stream(*from.device)
        .download(addresses_[transfer.to], addresses_[transfer.from], bytes);
  } else {
    runtime_.stream(*to.device).upload(addresses_[transfer.to], addresses_[transfer.from], bytes);
  }
}

void Executor::poison(const Step& step, const KernelCall& call) {
  call.stream->fill(call.scratch, kPoison, step.scratch_bytes);
  if (!step.in_place) {
    call.stream->fill(call.output.data, kPoison, call.output.type().bytes());
  }
}

}  // namespace lockstep
