// Waits follow from the addresses, not from the graph's edges: a device must also not reuse memory
// from which another is still copying.
#include <algorithm>

#include "engine/runtime/planning/accesses.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

/// For each device, how many segments from the start are sure to hold none of its unfinished work.
using Clock = std::map<const Device*, size_t>;

std::vector<Access> all_accesses(const Plan& plan, const Segment& segment) {
  if (segment.transfer) {
    return accesses_of(plan, *segment.transfer);
  }
  std::vector<Access> all;
  for (const Step& step : segment.steps) {
    if (!step.elided) {
      std::ranges::copy(accesses_of(plan, step, step.arguments()), std::back_inserter(all));
    }
  }
  return all;
}

}  // namespace

void add_waits(Plan& plan) {
  std::vector<std::vector<Access>> accesses;
  std::vector<Clock> after;  // Each segment.
  std::map<const Device*, Clock> clocks;
  for (Segment& segment : plan.segments) {
    accesses.push_back(all_accesses(plan, segment));
    Clock& clock = clocks[segment.device];
    clock[segment.device] = accesses.size();
    for (size_t earlier = after.size(); earlier-- > 0;) {
      // The host has done its work by the time that it gives out more.
      const Device* other = plan.segments[earlier].device;
      if (other->queues() && earlier >= clock[other] &&
          conflict(accesses.back(), accesses[earlier])) {
        segment.waits.push_back(earlier);
        for (const auto& [device, done] : after[earlier]) {
          clock[device] = std::max(clock[device], done);
        }
      }
    }
    after.push_back(clock);
  }
}

}  // namespace lockstep
