#include <algorithm>

#include "harness/explain/steps.h"

namespace lockstep {

Side ExplainContext::side(const Setup& setup, size_t index) const {
  return engines.side(setup, workloads[index].widest(), workloads[index].batch_multiple());
}

void ExplainContext::progress(double share, const std::string& step) const {
  if (options.on_progress) {
    options.on_progress(share, step);
  }
}

RepeatLimit ExplainContext::limit(double seconds) const {
  return {options.repeats.value_or(kEnoughRepeats), options.repeats ? HUGE_VAL : seconds};
}

bool ExplainContext::agree(const Side& a, const Side& b, Watch::Nodes nodes) {
  const auto is_known = [&](const Side& side) { return known_.contains(side.setup.to_string()); };
  // In a scenario A and B run different scripts, so they cannot be swapped.
  const bool is_symmetric = !workload().is_scenario();
  if (is_symmetric && !is_known(a) && is_known(b)) {
    return agree(b, a, nodes);
  }
  if (!is_known(a)) {
    remember(a, record(workloads[0], a, {{nodes}}).trace);
  }
  TraceComparator comparator;
  comparator.against(known_.at(a.setup.to_string()));
  if (is_symmetric && is_known(b)) {
    return !comparator.add(known_.at(b.setup.to_string()));
  }
  bool same = true;
  run(workloads[1], b, {.watch = {nodes}, .on_step = [&](const RunStep& step) {
                          return same = !comparator.add(step.trace);
                        }});
  return same;
}

void ExplainContext::remember(const Side& side, const Trace& trace) {
  known_[side.setup.to_string()] = trace;
}

LogitsDifference ExplainContext::logits_of(const TraceComparator& comparator) const {
  LogitsDifference logits = comparator.logits();
  for (TopTokenMismatch& flip : logits.flips) {
    for (TopTokenMismatch::Choice& choice : flip.choices) {
      choice.text = workload().model->token_text(choice.token);
    }
  }
  return logits;
}

LogitsDifference ExplainContext::compare_logits(const Both<std::span<const float>>& logits,
                                                const std::vector<TraceRow>& outputs) const {
  Both<Trace> traces;
  for (const size_t index : kSides) {
    traces[index].outputs = outputs;
    traces[index]
        .nodes
        .emplace_back(TracedNode{.name = nodes_.back().name(),
                                 .per_output = true,
                                 .row_shape = {std::ssize(logits[index]) / std::ssize(outputs)}})
        .set_values(logits[index], pool());
  }
  TraceComparator comparator(&pool());
  comparator.against(traces[0]).add(traces[1]);
  return logits_of(comparator);
}

/// A scenario's cache changes as it goes, so its nodes cannot be replayed for all tokens at once.
void ExplainContext::prepare_replay(const Both<Side>& sides) {
  const Workload& work = workload();
  if (work.op) {
    nodes_ = {work.op->node()};
  } else if (!work.is_scenario() && std::ranges::all_of(sides, [](const Side& side) {
               return side.can(Capability::kGraph) && side.can(Capability::kOps);
             })) {
    nodes_ = graph_.emplace(*work.model, *work.script).nodes();
  }
}

std::vector<size_t> ExplainContext::reads(size_t node) const {
  return graph_ ? graph_->reads(node) : std::vector<size_t>{};
}

OpInstance ExplainContext::instance(size_t node, const NodeValues& values) const {
  return graph_ ? graph_->instance(node, values) : *workload().op;
}

RecordedRun ExplainContext::fetch(const Side& side, const std::vector<size_t>& nodes) const {
  std::set<std::string> names;
  for (const size_t node : nodes) {
    names.insert(nodes_[node].name());
  }
  const auto is_wanted = [&](const TracedNode& node) { return names.contains(node.name); };
  return record(workload(), side, {{.nodes = Watch::Nodes::kAll, .keep = is_wanted}});
}

Tensor tensor_of(const TracedNode& node) {
  const int64_t rows = std::ssize(node.digests);
  return Tensor::from_floats({DType::kF32, {rows, std::ssize(node.values) / rows}}, node.values);
}

}  // namespace lockstep
