#include "engine/runtime/footprint.h"

namespace lockstep {
namespace {

void add_step(const Step& step, Footprint::OnDevice& device, Footprint& footprint) {
  device.dequantised += step.dequantised_bytes;
  if (step.node->layer != kNoLayer) {
    device.layers.insert(step.node->layer);
  }
  footprint.kernel_calls += step.elided || step.kind == Step::Kind::kGathered ? 0 : 1;
  if (step.backend->guarantee == Guarantee::kBounded &&
      step.dispatch.kernels().front()->guarantee == Guarantee::kExact) {
    footprint.fallbacks[step.backend].emplace(name_of(step.node->op));
  }
}

}  // namespace

Footprint footprint_of(const Plan& plan) {
  Footprint footprint;
  for (const auto& [device, bytes] : plan.arena_bytes) {
    footprint.devices[device->name()].scratch = bytes;
  }
  for (const Slot& slot : plan.slots) {
    Footprint::OnDevice& device = footprint.devices[slot.device->name()];
    if (slot.origin == Origin::kWeight) {
      device.weights += slot.bytes;
    } else if (slot.origin == Origin::kState) {
      device.kv_cache += slot.bytes;
      device.scratch -= slot.bytes;
    }
  }
  for (const Segment& segment : plan.segments) {
    if (segment.transfer) {
      const RowCopy copy = plan.copy(*segment.transfer, plan.capacity);
      ++footprint.transfers;
      footprint.transferred_bytes += copy.rows * copy.row_bytes;
    }
    for (const Step& step : segment.steps) {
      add_step(step, footprint.devices[segment.device->name()], footprint);
    }
  }
  return footprint;
}

}  // namespace lockstep
