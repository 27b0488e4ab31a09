// Takes one node out of a scenario, with the inputs that it had there, and explains it as an op.
#include <algorithm>

#include <fmt/core.h>

#include "harness/explain/steps.h"

namespace lockstep {
namespace {

/// A node with the inputs that it had in one evaluation, and what each of its rows stood for.
struct NodeWithBatch {
  std::shared_ptr<const OpInstance> instance;
  std::string kernel;
  std::vector<TraceRow> rows;
  std::vector<ScriptEvent> events;
  std::vector<ScriptEvent> batch_mates;
};

NodeWithBatch capture_whole(const Workload& workload, const Side& side, const NodeInRun& where) {
  NodeWithBatch taken;
  const auto capture = [&](const RunStep& step) -> std::optional<Capture> {
    const auto visit = [&](const CapturedNode& node) {
      taken = {node.instance, node.result.kernels.at(0), node.rows};
      for (const TraceRow& row : node.rows) {
        taken.events.push_back(step.event_of(row));
        taken.batch_mates.push_back(step.batch_mates_of(step.tokens[step.row_of(row)].slot));
      }
    };
    return step.index == where.step ? std::optional(Capture{{}, true, where.node, visit})
                                    : std::nullopt;
  };
  run(workload, side, {.capture = capture, .on_step = [&](const RunStep& step) {
                         return step.index < where.step;
                       }});
  return taken;
}

void merge(const Explanation& alone, const NodeWithBatch& node, Explanation& explanation) {
  ScenarioReport scenario = explanation.scenario.value_or(ScenarioReport{});
  scenario.explains_node = true;
  explanation.verdict = std::max(explanation.verdict, alone.verdict);
  explanation.repeated_node = alone.repeated_node;
  for (const size_t side : kSides) {
    explanation.sides[side].node = alone.sides[side].node;
    explanation.sides[side].whole.odd += alone.sides[side].whole.odd > 0 ? 1 : 0;
  }
  if (alone.first && explanation.first && explanation.first->location.node == alone.subject) {
    const Location location = explanation.first->location;
    explanation.first = alone.first;
    explanation.first->location = location;
  }
  if (alone.fault) {
    const Location& location = alone.fault->node.location;
    explanation.fault = alone.fault;
    explanation.fault->node.location = location.at(node.rows.at(location.position));
    explanation.cause = {explanation.fault->node.location, alone.fault->sides,
                         alone.cause.value_or(CauseReport{}).relative};
    scenario.event = alone.fault->sides[0] ? ScriptEvent{} : node.events.at(location.position);
  } else if (alone.first) {
    // The difference needs only this batch, so report the batch and not an earlier event.
    scenario.event = node.batch_mates.at(alone.first->location.position);
  } else {
    explanation.notes.push_back(fmt::format(
        "Alone, {} is right and the same on both sides: it depends on something besides its "
        "inputs, such as the cache slot, the plan around it or stale memory.",
        alone.subject));
  }
  explanation.scenario = std::move(scenario);
  explanation.axes = alone.axes;
  explanation.sources = alone.sources;
  explanation.errors = alone.errors;
  explanation.orders = alone.orders;
  explanation.reproducer = alone.reproducer;
}

}  // namespace

void explain_alone(ExplainContext& context, const Both<Side>& sides, const NodeInRun& where,
                   Explanation& explanation) {
  const Side& side = sides[where.side];
  const NodeWithBatch node = capture_whole(context.workloads[where.side], side, where);
  ExplainOptions options = context.options;
  options.needs_two_setups = false;
  options.on_progress = [&](double share, const std::string& step) {
    context.progress(0.8 + 0.2 * share, step);
  };
  if (node.kernel != options.forced_kernel) {
    options.forced_kernel.clear();  // It is some other node's.
  }
  Engines engines(options.engine_options());
  const Workload workload{where.node, node.instance};
  merge(explain({workload, workload},
                {sides[0].setup, side.with_batch(std::ssize(node.rows)).setup}, engines, options),
        node, explanation);
}

}  // namespace lockstep
