// Goes through a finished plan as an evaluation would, knowing nothing of how it was laid out.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "engine/runtime/planning/accesses.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

[[noreturn]] void reject(const std::string& who, std::string_view complaint) {
  throw std::logic_error(fmt::format("the plan is unsound: {} {}", who, complaint));
}

/// Which slots the arenas hold intact.
class Contents {
 public:
  explicit Contents(const Plan& plan) : plan_(plan) {}

  /// Whether all that `accesses` read is there. Takes in what they write.
  bool admits(const std::vector<Access>& accesses) {
    for (const Access& access : accesses) {
      const auto is_it = [&](const Access& held) { return held.slot == access.slot; };
      if (!access.writes && !lasts(access) && std::ranges::none_of(intact_, is_it)) {
        return false;
      }
    }
    for (const Access& access : accesses) {
      if (access.writes) {
        std::erase_if(intact_, [&](const Access& held) { return held.overlaps(access); });
        intact_.push_back(access);
      }
    }
    return true;
  }

 private:
  /// State and the caller's inputs are there before the evaluation.
  bool lasts(const Access& access) const {
    return access.slot &&
           (*access.slot == plan_.inputs || plan_.slots[*access.slot].origin == Origin::kState);
  }

  const Plan& plan_;
  std::vector<Access> intact_;
};

void check_own_overlaps(const Step& step, const std::vector<Access>& accesses, bool fused) {
  const bool declared = step.in_place && !fused && aliasing_of(step.node->op) != Aliasing::kNever;
  for (const Access& written : accesses) {
    for (const Access& other : accesses) {
      const bool in_place = declared && written.slot == step.output && !other.writes &&
                            other.slot == step.aliased().slot && other.begin == written.begin &&
                            other.end == written.end;
      if (written.writes && &other != &written && other.overlaps(written) && !in_place) {
        reject(step.node->name(), "writes over its own operands");
      }
    }
  }
}

void check_values(const Plan& plan, bool fuses) {
  Contents contents(plan);
  for (const Segment& segment : plan.segments) {
    if (const std::optional<Transfer>& transfer = segment.transfer;
        transfer && !contents.admits(accesses_of(plan, *transfer))) {
      reject(plan.graph->value(plan.slots[transfer->from].root).name, "is gone before its copy");
    }
    for (const Step& step : segment.steps) {
      if (fuses && step.elided) {
        continue;
      }
      const std::vector<Access> accesses =
          accesses_of(plan, step, fuses ? step.arguments() : step.inputs);
      check_own_overlaps(step, accesses, fuses && step.fusion);
      if (!contents.admits(accesses)) {
        reject(step.node->name(), "reads a value that has been overwritten");
      }
    }
  }
}

/// Results and scratch lie above all that lasts from one evaluation to the next.
void check_lasting(const Plan& plan) {
  std::map<const Device*, int64_t> floors;
  for (const Slot& slot : plan.slots) {
    if (slot.origin == Origin::kInput || slot.origin == Origin::kState) {
      int64_t& floor = floors[slot.device];
      if (slot.offset < std::exchange(floor, slot.offset + slot.bytes)) {
        reject(plan.graph->value(slot.root).name, "overlaps the cache or the inputs");
      }
    }
  }
  for (const Segment& segment : plan.segments) {
    for (const Step& step : segment.steps) {
      const Slot& output = plan.slots[step.output];
      const int64_t floor = floors[segment.device];
      if ((output.origin == Origin::kResult && output.offset < floor) ||
          step.scratch_offset < floor) {
        reject(step.node->name(), "writes over the cache or the inputs");
      }
    }
  }
}

void check_region(const Plan& plan, const std::vector<Step>& steps, const Region& region) {
  std::vector<std::vector<Access>> streams(region.streams);
  for (size_t index = region.first; index <= region.last; ++index) {
    const Step& step = steps[index];
    const std::vector<Access> accesses =
        step.elided ? std::vector<Access>{} : accesses_of(plan, step, step.arguments());
    for (int stream_index = 0; stream_index < region.streams; ++stream_index) {
      if (stream_index != step.stream_index && conflict(accesses, streams[stream_index])) {
        reject(step.node->name(), "shares memory with another stream");
      }
    }
    std::ranges::copy(accesses, std::back_inserter(streams[step.stream_index]));
  }
}

}  // namespace

void check_memory(const Plan& plan) {
  check_lasting(plan);
  check_values(plan, true);
  check_values(plan, false);
  for (const Segment& segment : plan.segments) {
    for (const Region& region : segment.regions) {
      check_region(plan, segment.steps, region);
    }
  }
}

}  // namespace lockstep
