#include "engine/runtime/memory_plan.h"

#include <algorithm>
#include <limits>

#include "engine/runtime/arena.h"

namespace lockstep {
namespace {

constexpr size_t kForever = std::numeric_limits<size_t>::max();

std::vector<size_t> slots_of(const Step& step) {
  std::vector<size_t> slots = step.inputs;
  slots.push_back(step.output);
  for (const std::vector<Transfer>* transfers : {&step.before, &step.after}) {
    for (const Transfer& transfer : *transfers) {
      slots.insert(slots.end(), {transfer.from, transfer.to});
    }
  }
  return slots;
}

class MemoryPlanner {
 public:
  MemoryPlanner(Plan& plan, bool reuse)
      : plan_(plan), last_use_(plan.slots.size(), kForever), placed_(plan.slots.size()) {
    for (size_t index = 0; index < plan.steps.size(); ++index) {
      for (const size_t slot : slots_of(plan.steps[index])) {
        if (reuse && root(slot).origin == Origin::kResult && slot != plan.output) {
          last_use_[slot] = index;
        }
      }
    }
  }

  void run() {
    // These hold their content between evaluations, or before one starts.
    for (size_t slot = 0; slot < plan_.slots.size(); ++slot) {
      if (root(slot).origin != Origin::kResult) {
        place(slot);
      }
    }
    for (size_t index = 0; index < plan_.steps.size(); ++index) {
      lay_out(plan_.steps[index], index);
    }
    for (const auto& [device, arena] : arenas_) {
      plan_.arena_bytes[device] = arena.peak();
    }
  }

 private:
  const Value& root(size_t slot) const { return plan_.graph->value(plan_.slots[slot].root); }

  int64_t bytes(size_t slot) const {
    const TensorType& type = root(slot).type;
    return TensorType{type.dtype, type.shape.bound(plan_.capacity)}.bytes();
  }

  void place(size_t slot) {
    if (!placed_[slot] && root(slot).origin != Origin::kWeight) {
      plan_.slots[slot].offset = arenas_[plan_.slots[slot].device].reserve(bytes(slot));
    }
    placed_[slot] = true;
  }

  /// Only if the first input fills its slot element for element, dies here, and is read once.
  bool can_overwrite_input(const Step& step, size_t index) const {
    const size_t slot = step.inputs[0];
    const TensorView input = plan_.graph->view(step.node->inputs[0], plan_.capacity, nullptr);
    return aliasing_of(step.node->op) == Aliasing::kAllowed && last_use_[slot] == index &&
           input.is_contiguous() && input.type().bytes() == bytes(slot) &&
           std::ranges::count(step.inputs, slot) == 1;
  }

  void lay_out(Step& step, size_t index) {
    for (const Transfer& transfer : step.before) {
      place(transfer.to);
    }
    step.in_place = step.output == step.inputs[0];
    if (can_overwrite_input(step, index)) {
      step.in_place = true;
      plan_.slots[step.output].offset = plan_.slots[step.inputs[0]].offset;
      placed_[step.output] = true;
      last_use_[step.inputs[0]] = kForever;  // The output now owns the memory.
    }
    const std::vector<size_t> slots = slots_of(step);
    for (const size_t slot : slots) {
      place(slot);
    }

    ArenaLayout& arena = arenas_[step.backend->device.get()];
    step.scratch_offset = arena.reserve(step.scratch_bytes);
    arena.release(step.scratch_offset);
    for (const size_t slot : slots) {
      if (last_use_[slot] == index) {
        arenas_[plan_.slots[slot].device].release(plan_.slots[slot].offset);
      }
    }
  }

  Plan& plan_;
  std::vector<size_t> last_use_;
  std::vector<bool> placed_;
  std::map<Device*, ArenaLayout> arenas_;
};

}  // namespace

void assign_memory(Plan& plan, bool reuse) {
  MemoryPlanner(plan, reuse).run();
}

}  // namespace lockstep
