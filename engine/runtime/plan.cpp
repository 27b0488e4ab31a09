#include "engine/runtime/plan.h"

#include <algorithm>

#include "engine/runtime/memory_plan.h"

namespace lockstep {
namespace {

/// Gives each node its backend. State never moves, so a node that updates it follows its reader.
std::vector<const Backend*> place_nodes(const Graph& graph, const Runtime& runtime) {
  with_context("place", [&] { runtime.placement().check_against(graph); });
  std::vector<const Backend*> backends(graph.nodes().size());
  std::map<ValueId, const Backend*> state_readers;
  for (size_t index = backends.size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    backends[index] = &runtime.backend_for(node);
    for (const ValueId input : node.inputs) {
      if (graph.root_of(input).origin == Origin::kState) {
        const Backend* reader =
            state_readers.emplace(graph.value(input).root, backends[index]).first->second;
        if (reader->device != backends[index]->device) {
          backends[index] = reader;
        }
      }
    }
  }
  return backends;
}

/// Hands out slots, and adds the transfers that bring a value to a device that lacks it.
class SlotTable {
 public:
  SlotTable(Plan& plan, Device& host) : plan_(plan), host_(host) {}

  size_t define(ValueId root, Device* device) {
    const auto [entry, added] = slots_.try_emplace({root, device}, plan_.slots.size());
    if (added) {
      plan_.slots.push_back({root, device});
      homes_.emplace(root, entry->second);
    }
    return entry->second;
  }

  size_t fetch(ValueId root, Device* device, std::vector<Transfer>& transfers) {
    const Origin origin = plan_.graph->value(root).origin;
    if (origin == Origin::kWeight || origin == Origin::kState || slots_.contains({root, device})) {
      return define(root, device);
    }
    const size_t from = device == &host_ ? homes_.at(root) : fetch(root, &host_, transfers);
    transfers.push_back({from, define(root, device)});
    return transfers.back().to;
  }

 private:
  Plan& plan_;
  Device& host_;
  std::map<std::pair<ValueId, Device*>, size_t> slots_;
  std::map<ValueId, size_t> homes_;  ///< Where each value is first written.
};

void choose_kernels(const Plan& plan, Step& step, Stream& stream) {
  KernelCall largest = plan.call(step, plan.capacity);
  largest.stream = &stream;
  step.dispatch = with_context(step.node->name(), [&] { return Dispatch(*step.backend, largest); });
  for (const Kernel* kernel : step.dispatch.kernels()) {
    Counts counts = plan.capacity;
    counts.tokens = std::min(counts.tokens, kernel->max_tokens);
    counts.outputs = std::min(counts.outputs, kernel->max_tokens);
    KernelCall call = plan.call(step, counts);
    call.stream = &stream;
    step.scratch_bytes = std::max(step.scratch_bytes, kernel->scratch_bytes(call));
  }
}

}  // namespace

KernelCall Plan::call(const Step& step, const Counts& counts,
                      const std::vector<std::byte*>& addresses) const {
  const auto view = [&](ValueId value, size_t slot) {
    TensorView result = graph->view(value, counts, addresses.empty() ? nullptr : addresses[slot]);
    result.packed =
        graph->value(value).origin == Origin::kWeight && slots[slot].device->packs(result.type());
    return result;
  };
  KernelCall result{.op = &step.node->op, .node = step.node, .input_count = step.inputs.size()};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    result.inputs[i] = view(step.node->inputs[i], step.inputs[i]);
  }
  result.output = view(step.node->output, step.output);
  result.tokens = graph->rows_of(*step.node) == kOutputs ? counts.outputs : counts.tokens;
  return result;
}

Plan make_plan(const Graph& graph, const Counts& capacity, Runtime& runtime, Device& host) {
  Plan plan{.graph = &graph, .capacity = capacity};
  SlotTable table(plan, host);
  for (const Value& value : graph.values()) {
    if (value.origin == Origin::kInput) {
      plan.inputs[value.root] = table.define(value.root, &host);
    }
  }

  const std::vector<const Backend*> backends = place_nodes(graph, runtime);
  for (size_t index = 0; index < backends.size(); ++index) {
    Step step{.node = &graph.nodes()[index], .backend = backends[index]};
    Device* device = step.backend->device.get();
    for (const ValueId input : step.node->inputs) {
      step.inputs.push_back(table.fetch(graph.value(input).root, device, step.before));
    }
    step.output = table.define(graph.value(step.node->output).root, device);
    if (step.node->output == graph.output()) {
      plan.output = table.fetch(graph.output(), &host, step.after);
    }
    choose_kernels(plan, step, runtime.stream(*device));
    plan.steps.push_back(std::move(step));
  }

  assign_memory(plan, runtime.options().reuse);
  return plan;
}

}  // namespace lockstep
