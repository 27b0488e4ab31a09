// A region lies within one segment, so nothing is ever moved across a transfer or to another
// device.
#include <set>

#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

constexpr int kMostStreams = 3;

/// The slot that a step multiplies by a weight, if it does.
std::optional<size_t> multiplied_slot(const Step& step) {
  const Node& first = step.fusion ? *step.fusion->first : *step.node;
  if (step.kind != Step::Kind::kWhole || !(std::holds_alternative<Matmul>(first.op) ||
                                           std::holds_alternative<ExpertMatmul>(first.op))) {
    return std::nullopt;
  }
  return step.arguments()[1].slot;
}

/// Each matmul of the first step's input opens a stream, and a step that reads what one stream
/// wrote follows on that stream. Any other step ends the region.
std::optional<Region> grow_region(std::vector<Step>& steps, size_t first) {
  const std::optional<size_t> source = multiplied_slot(steps[first]);
  Region region{first, first, 0};
  std::map<size_t, int> writers;  // From a slot to its stream.
  std::map<size_t, int> streams;  // From a step to its stream.
  for (size_t index = first; source && index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (step.elided) {
      continue;
    }
    std::set<int> read;
    for (const Argument& argument : step.arguments()) {
      if (const auto writer = writers.find(argument.slot); writer != writers.end()) {
        read.insert(writer->second);
      }
    }
    const bool opens =
        read.empty() && multiplied_slot(step) == source && region.streams < kMostStreams;
    if (!opens && (read.size() != 1 || region.streams == 1 || step.kind != Step::Kind::kWhole)) {
      break;
    }
    writers[step.output] = streams[index] = opens ? region.streams++ : *read.begin();
    region.last = index;
  }
  if (region.streams < 2) {
    return std::nullopt;
  }
  for (const auto& [index, stream_index] : streams) {
    steps[index].stream_index = stream_index;
  }
  return region;
}

}  // namespace

void assign_streams(Plan& plan) {
  for (Segment& segment : plan.segments) {
    for (size_t first = 0; segment.device->queues() && first < segment.steps.size(); ++first) {
      const std::optional<Region> region =
          segment.steps[first].elided ? std::nullopt : grow_region(segment.steps, first);
      if (region) {
        segment.regions.push_back(*region);
        first = region->last;
      }
    }
  }
}

}  // namespace lockstep
