// Lays a plan's values and scratch out in one arena for each device.
#include <algorithm>
#include <limits>
#include <utility>

#include "engine/runtime/planning/arena.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

constexpr size_t kForever = std::numeric_limits<size_t>::max();

/// A transfer or a step, in the order in which they are given out.
struct Turn {
  Device* device;
  Step* step;  ///< Null for a transfer.
  std::vector<size_t> slots;
  /// The turns between which other lanes may be running. Outside a region, this one alone.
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

std::vector<Turn> turns_of(Plan& plan) {
  std::vector<Turn> turns;
  for (Segment& segment : plan.segments) {
    const size_t start = turns.size();
    if (const std::optional<Transfer>& transfer = segment.transfer) {
      turns.push_back({segment.device, nullptr, {transfer->from, transfer->to}, start, start});
    }
    for (Step& step : segment.steps) {
      turns.push_back({segment.device, &step, slots_of(step), turns.size(), turns.size()});
    }
    for (const Region& region : segment.regions) {
      for (size_t index = region.first; index <= region.last; ++index) {
        turns[start + index].earliest = start + region.first;
        turns[start + index].latest = start + region.last;
      }
    }
  }
  return turns;
}

class MemoryPlanner {
 public:
  MemoryPlanner(Plan& plan, bool reuse)
      : plan_(plan),
        turns_(turns_of(plan)),
        last_use_(plan.slots.size(), kForever),
        placed_at_(plan.slots.size(), kForever) {
    for (size_t now = 0; now < turns_.size(); ++now) {
      for (const size_t slot : turns_[now].slots) {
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
    for (; now_ < turns_.size(); ++now_) {
      lay_out(turns_[now_]);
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
  /// by a fused kernel as well, nor by another lane.
  bool can_overwrite_input(const Turn& turn, const Step& step) const {
    const size_t slot = step.aliased().slot;
    const auto reads = [&](const std::vector<Argument>& arguments) {
      return std::ranges::count(arguments, slot, &Argument::slot);
    };
    const TensorView input = plan_.graph->view(step.aliased().value, plan_.capacity, nullptr);
    return aliasing_of(step.node->op) == Aliasing::kAllowed && last_use_[slot] == now_ &&
           input.is_contiguous() && input.type().bytes() == plan_.slots[slot].bytes &&
           reads(step.inputs) == 1 && (!step.fusion || reads(step.arguments()) == 0) &&
           (turn.earliest == turn.latest || placed_at_[slot] >= turn.earliest);
  }

  void lay_out(const Turn& turn) {
    if (Step* step = turn.step) {
      const size_t input = step->aliased().slot;
      step->in_place = step->output == input;
      if (can_overwrite_input(turn, *step)) {
        step->in_place = true;
        plan_.slots[step->output].offset = plan_.slots[input].offset;
        placed_at_[step->output] = now_;
        last_use_[input] = kForever;  // The output now owns the memory.
      }
    }
    for (const size_t slot : turn.slots) {
      place(slot);
      if (last_use_[slot] == now_) {
        dead_.emplace_back(plan_.slots[slot].device, plan_.slots[slot].offset);
      }
    }
    if (Step* step = turn.step) {
      step->scratch_offset = arenas_[turn.device].reserve(step->scratch_bytes);
      dead_.emplace_back(turn.device, step->scratch_offset);
    }
    if (now_ == turn.latest) {
      for (const auto& [device, offset] : std::exchange(dead_, {})) {
        arenas_[device].release(offset);
      }
    }
  }

  Plan& plan_;
  std::vector<Turn> turns_;
  size_t now_ = 0;
  std::vector<size_t> last_use_;
  std::vector<size_t> placed_at_;
  std::vector<std::pair<Device*, int64_t>> dead_;  ///< To be released once no lane can touch them.
  std::map<Device*, ArenaLayout> arenas_;
};

}  // namespace

void assign_memory(Plan& plan, bool reuse) {
  MemoryPlanner(plan, reuse).run();
}

}  // namespace lockstep
