// From nodes to steps and transfers.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

/// State never moves, so every node that touches it follows the first that reads it.
std::vector<DeviceSlot> place_nodes(const Graph& graph, const Runtime& runtime) {
  with_context("place", [&] { runtime.placement().check_against(graph); });
  std::vector<DeviceSlot> targets;
  std::map<ValueId, DeviceSlot> state_readers;
  for (const Node& node : graph.nodes()) {
    targets.push_back(runtime.device_slot_of(node));
    for (const ValueId input : node.inputs) {
      if (graph.root_of(input).origin == Origin::kState &&
          aliasing_of(node.op) != Aliasing::kAlways) {
        state_readers.emplace(graph.value(input).root, targets.back());
      }
    }
  }
  for (size_t index = 0; index < targets.size(); ++index) {
    for (const ValueId input : graph.nodes()[index].inputs) {
      const auto reader = state_readers.find(graph.value(input).root);
      if (reader != state_readers.end() && reader->second.device != targets[index].device) {
        targets[index] = reader->second;
      }
    }
  }
  return targets;
}

class SegmentBuilder {
 public:
  SegmentBuilder(Plan& plan, Device& host) : plan_(plan), graph_(*plan.graph), host_(host) {
    for (const Value& value : graph_.values()) {
      if (value.origin == Origin::kInput) {
        plan.input_offsets[value.root] = input_bytes_;
        input_bytes_ += round_up(type_of(value.root).bytes(), kAlignment);
      }
    }
    plan.inputs = define(plan.input_offsets.begin()->first, &host);
  }

  void add_whole(const Node& node, DeviceSlot target) {
    Step step{&node, target.backend};
    for (const ValueId input : node.inputs) {
      step.inputs.push_back({input, fetch(input, target.device)});
    }
    step.output = define(node.output, target.device);
    append(std::move(step), target.device);
  }

  /// Every device gets its input and its part of the matmul before any part is gathered, so all
  /// work at once.
  void add_split(const Node& node, DeviceSlot home,
                 std::vector<std::pair<Device*, RowRange>> parts) {
    std::ranges::stable_partition(parts,
                                  [&](const auto& part) { return part.first != home.device; });
    const Argument x{node.inputs[1], fetch(node.inputs[1], home.device)};
    const size_t whole = define(node.output, home.device);
    std::vector<Segment> gathers;
    Argument weight{node.inputs[0]};
    for (const auto& [device, rows] : parts) {
      weight.slot = define(weight.value, device, rows);
      const Argument own_x{x.value, fetch(x.value, device)};
      const size_t output = device == home.device ? whole : define(node.output, device, rows);
      append({&node, home.backend, Step::Kind::kPart, {weight, own_x}, output}, device);
      if (output != whole) {
        gathers.push_back({device, Transfer{output, whole}});
      }
    }
    plan_.segments.insert(plan_.segments.end(), gathers.begin(), gathers.end());
    append({&node, home.backend, Step::Kind::kGathered, {weight, x}, whole}, home.device);
  }

  void finish() {
    for (const ValueId output : graph_.outputs()) {
      plan_.outputs[output] = fetch(output, &host_);
    }
  }

 private:
  using Key = std::tuple<ValueId, Device*, std::optional<RowRange>>;

  TensorType type_of(ValueId root) const {
    return graph_.view(root, plan_.capacity, nullptr).type();
  }

  ValueId owner_of(ValueId value) const {
    const Value& root = graph_.root_of(value);
    return root.origin == Origin::kInput ? plan_.input_offsets.begin()->first : root.root;
  }

  size_t define(ValueId value, Device* device, std::optional<RowRange> part = {}) {
    const ValueId root = owner_of(value);
    const auto [entry, added] = slots_.try_emplace({root, device, part}, plan_.slots.size());
    if (added) {
      const Origin origin = graph_.value(root).origin;
      TensorType type = type_of(root);
      if (part) {
        type.shape[origin == Origin::kWeight ? 0 : 1] = part->count;
      }
      plan_.slots.push_back(
          {root, origin, device, part, origin == Origin::kInput ? input_bytes_ : type.bytes()});
      homes_.emplace(root, entry->second);
    }
    return entry->second;
  }

  size_t fetch(ValueId value, Device* device) {
    const ValueId root = owner_of(value);
    const Origin origin = graph_.value(root).origin;
    if (origin == Origin::kWeight || origin == Origin::kState ||
        slots_.contains({root, device, std::nullopt})) {
      return define(root, device);
    }
    const Transfer transfer{homes_.at(root), define(root, device)};
    // A GPU can reach the memory of a CPU device, and the host has no stream to spare.
    Device* source = plan_.slots[transfer.from].device;
    const bool pushes = !device->queues() || (device->kind() == "cpu" && source->kind() != "cpu");
    // The value was made before this device's current run of steps, which so stays in one piece.
    const bool hoists = runs_on(device);
    plan_.segments.insert(plan_.segments.end() - (hoists ? 1 : 0),
                          {pushes ? source : device, transfer});
    return transfer.to;
  }

  bool runs_on(const Device* device) const {
    return !plan_.segments.empty() && plan_.segments.back().device == device &&
           !plan_.segments.back().transfer;
  }

  void append(Step step, Device* device) {
    if (!runs_on(device)) {
      plan_.segments.push_back({device});
    }
    plan_.segments.back().steps.push_back(std::move(step));
  }

  Plan& plan_;
  const Graph& graph_;
  Device& host_;
  int64_t input_bytes_ = 0;
  std::map<Key, size_t> slots_;
  std::map<ValueId, size_t> homes_;  ///< Where each value is first written.
};

}  // namespace

void assign_devices(Plan& plan, const Runtime& runtime, Device& host) {
  const Graph& graph = *plan.graph;
  const std::vector<DeviceSlot> targets = place_nodes(graph, runtime);
  SegmentBuilder builder(plan, host);
  for (size_t index = 0; index < targets.size(); ++index) {
    const Node& node = graph.nodes()[index];
    const DeviceSlot target = targets[index];
    std::vector<std::pair<Device*, RowRange>> parts;
    if (const Value& first = graph.value(node.inputs[0]); first.origin == Origin::kWeight) {
      parts = runtime.offload().split_rows(node.op, *target.device, first.type.shape[0]);
    }
    if (parts.empty() || (parts.size() == 1 && parts.front().first == target.device)) {
      builder.add_whole(node, target);
    } else {
      builder.add_split(node, target, std::move(parts));
    }
  }
  builder.finish();
}

}  // namespace lockstep
