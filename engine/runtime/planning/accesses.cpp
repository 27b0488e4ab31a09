#include "engine/runtime/planning/accesses.h"

#include <algorithm>

namespace lockstep {
namespace {

Access access_to(const Plan& plan, size_t index, bool writes) {
  const Slot& slot = plan.slots[index];
  return {slot.device, slot.offset, slot.offset + slot.bytes, index, writes};
}

}  // namespace

std::vector<Access> accesses_of(const Plan& plan, const Step& step,
                                const std::vector<Argument>& arguments) {
  std::vector<Access> accesses;
  for (const Argument& argument : arguments) {
    if (plan.slots[argument.slot].origin != Origin::kWeight) {
      const bool is_updated = &argument == arguments.data() && is_recurrent(step.node->op);
      accesses.push_back(access_to(plan, argument.slot, is_updated));
    }
  }
  accesses.push_back(access_to(plan, step.output, step.kind != Step::Kind::kGathered));
  if (step.scratch_bytes > 0) {
    accesses.push_back({plan.slots[step.output].device, step.scratch_offset,
                        step.scratch_offset + step.scratch_bytes, std::nullopt, true});
  }
  return accesses;
}

std::vector<Access> accesses_of(const Plan& plan, const Transfer& transfer) {
  return {access_to(plan, transfer.from, false), access_to(plan, transfer.to, true)};
}

bool conflict(const std::vector<Access>& some, const std::vector<Access>& others) {
  return std::ranges::any_of(some, [&](const Access& one) {
    return std::ranges::any_of(others,
                               [&](const Access& other) { return one.conflicts_with(other); });
  });
}

}  // namespace lockstep
