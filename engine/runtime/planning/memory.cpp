// Lays a plan's values and scratch out in one arena for each device.
#include <algorithm>
#include <limits>
#include <utility>

#include "engine/runtime/planning/arena.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

constexpr size_t kForever = std::numeric_limits<size_t>::max();

/// A transfer or a step, in the order in which they are submitted.
struct Tick {
  Device* device;
  Step* step;  ///< Null for a transfer.
  std::vector<size_t> slots;
  /// The range of ticks in which other streams may be running. Outside a region, just this tick.
  size_t earliest;
  size_t latest;
};

std::vector<size_t> slots_of(const Step& step) {
  std::vector<size_t> slots = {step.output};
  for (const std::vector<Argument>* arguments : {&step.inputs, &step.arguments()}) {
    for (const Argument& argument : *arguments) {
      slots.push_back(argument.slot);
    }
  }
  return slots;
}

std::vector<Tick> ticks_of(Plan& plan) {
  std::vector<Tick> ticks;
  for (Segment& segment : plan.segments) {
    const size_t start = ticks.size();
    if (const std::optional<Transfer>& transfer = segment.transfer) {
      ticks.push_back({segment.device, nullptr, {transfer->from, transfer->to}, start, start});
    }
    for (Step& step : segment.steps) {
      ticks.push_back({segment.device, &step, slots_of(step), ticks.size(), ticks.size()});
    }
    for (const Region& region : segment.regions) {
      for (size_t index = region.first; index <= region.last; ++index) {
        ticks[start + index].earliest = start + region.first;
        ticks[start + index].latest = start + region.last;
      }
    }
  }
  return ticks;
}

class MemoryPlanner {
 public:
  MemoryPlanner(Plan& plan, bool reuse)
      : plan_(plan),
        ticks_(ticks_of(plan)),
        last_use_(plan.slots.size(), kForever),
        placed_at_(plan.slots.size(), kForever) {
    for (size_t now = 0; now < ticks_.size(); ++now) {
      for (const size_t slot : ticks_[now].slots) {
        if (reuse && plan.slots[slot].origin == Origin::kResult) {
          last_use_[slot] = now;
        }
      }
    }
    for (const auto& [value, slot] : plan.outputs) {
      last_use_[slot] = kForever;
    }
  }

  void run() {
    // These hold their content between evaluations, or before one starts.
    for (size_t slot = 0; slot < plan_.slots.size(); ++slot) {
      if (plan_.slots[slot].origin != Origin::kResult) {
        place(slot);
      }
    }
    for (; now_ < ticks_.size(); ++now_) {
      lay_out(ticks_[now_]);
    }
    for (const auto& [device, arena] : arenas_) {
      plan_.arena_bytes[device] = arena.peak();
    }
  }

 private:
  void place(size_t index) {
    Slot& slot = plan_.slots[index];
    if (placed_at_[index] == kForever && slot.origin != Origin::kWeight) {
      slot.offset = arenas_[slot.device].reserve(slot.bytes);
      placed_at_[index] = now_;
    }
  }

  /// Only if the input fills its slot element for element, dies here, and is read once: not
  /// by a fused kernel as well, nor by another stream.
  bool can_overwrite_input(const Tick& tick, const Step& step) const {
    const size_t slot = step.aliased().slot;
    const auto reads = [&](const std::vector<Argument>& arguments) {
      return std::ranges::count(arguments, slot, &Argument::slot);
    };
    const TensorView input = plan_.graph->view(step.aliased().value, plan_.capacity, nullptr);
    return aliasing_of(step.node->op) == Aliasing::kAllowed && last_use_[slot] == now_ &&
           input.is_contiguous() && input.type().bytes() == plan_.slots[slot].bytes &&
           reads(step.inputs) == 1 && (!step.fusion || reads(step.arguments()) == 0) &&
           (tick.earliest == tick.latest || placed_at_[slot] >= tick.earliest);
  }

  void lay_out(const Tick& tick) {
    if (Step* step = tick.step) {
      const size_t input = step->aliased().slot;
      step->in_place = step->output == input;
      if (can_overwrite_input(tick, *step)) {
        step->in_place = true;
        plan_.slots[step->output].offset = plan_.slots[input].offset;
        placed_at_[step->output] = now_;
        last_use_[input] = kForever;  // The output now owns the memory.
      }
    }
    for (const size_t slot : tick.slots) {
      place(slot);
      if (last_use_[slot] == now_) {
        dead_.emplace_back(plan_.slots[slot].device, plan_.slots[slot].offset);
      }
    }
    if (Step* step = tick.step) {
      step->scratch_offset = arenas_[tick.device].reserve(step->scratch_bytes);
      dead_.emplace_back(tick.device, step->scratch_offset);
    }
    if (now_ == tick.latest) {
      for (const auto& [device, offset] : std::exchange(dead_, {})) {
        arenas_[device].release(offset);
      }
    }
  }

  Plan& plan_;
  std::vector<Tick> ticks_;
  size_t now_ = 0;
  std::vector<size_t> last_use_;
  std::vector<size_t> placed_at_;
  std::vector<std::pair<Device*, int64_t>> dead_;  ///< To release after the region.
  std::map<Device*, ArenaLayout> arenas_;
};

}  // namespace

void assign_memory(Plan& plan, bool reuse) {
  MemoryPlanner(plan, reuse).run();
}

}  // namespace lockstep
