#include "harness/trace/value_tap.h"

#include "engine/base/portable.h"
#include "harness/trace/cache_rows.h"

namespace lockstep {

ValueTap::ValueTap(const Plan& plan, const NodeFilter& kept) : plan_(plan) {
  const int64_t cell_bytes = round_up(bytes_of(DType::kI32, plan.capacity.tokens), kAlignment);
  // Pinning memory is slow, so each device's nodes share one buffer.
  std::map<Device*, std::vector<std::pair<const Node*, int64_t>>> offsets;
  std::map<Device*, int64_t> sizes;
  plan.for_each_node([&](const Step& step, Device& device) {
    if (kept && kept(*step.node)) {
      offsets[&device].emplace_back(step.node, sizes[&device]);
      sizes[&device] += cell_bytes + round_up(plan.slots[step.output].bytes, kAlignment);
    }
  });
  for (const auto& [device, bytes] : sizes) {
    std::byte* start = buffers_.emplace_back(device->allocate_on_host(bytes, "kept values")).get();
    for (const auto& [node, offset] : offsets[device]) {
      landings_[node] = {start + offset + cell_bytes, start + offset};
    }
  }
}

void ValueTap::after(const Node& node, const KernelCall& call) {
  const auto landing = landings_.find(&node);
  if (landing == landings_.end()) {
    return;
  }
  call.stream->copy({landing->second.output, call.output.data, call.output.type().bytes()});
  if (std::holds_alternative<CacheWrite>(node.op)) {
    call.stream->copy({landing->second.cells, call.inputs[2].data, call.inputs[2].type().bytes()});
  }
}

std::vector<float> ValueTap::values(const Node& node, int64_t tokens, int64_t outputs) const {
  Counts counts = plan_.capacity;
  counts.tokens = tokens;
  counts.outputs = outputs;
  const Landing& landing = landings_.at(&node);
  const TensorView output = plan_.graph->view(node.output, counts, landing.output);
  if (!std::holds_alternative<CacheWrite>(node.op)) {
    const auto* first = reinterpret_cast<const float*>(output.data);
    return {first, first + output.shape.elements()};
  }
  return cache_rows(Tensor(output).to_floats(), output.shape,
                    {reinterpret_cast<const int32_t*>(landing.cells), static_cast<size_t>(tokens)});
}

}  // namespace lockstep
