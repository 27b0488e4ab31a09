// What a replay found, as an explanation has it.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/models/forward.h"
#include "harness/explain/steps.h"
#include "harness/explain/wording.h"

namespace lockstep {
namespace {

Verdict kind_of(const NodeFinding& finding) {
  return kind_of_difference(finding.is_faulty(), true,
                            finding.downcasts[0] == finding.downcasts[1] &&
                                finding.precisions[0] == finding.precisions[1]);
}

void add_source(const Node& node, const NodeFinding& finding, std::optional<std::string> stage,
                double relative, std::vector<SourceGroup>& groups) {
  auto group = std::ranges::find_if(groups, [&](const SourceGroup& known) {
    return known.role == node.role && known.stage == stage && known.kind == kind_of(finding);
  });
  if (group == groups.end()) {
    group = groups.insert(group, {.role = node.role,
                                  .op = std::string(name_of(node.op)),
                                  .stage = std::move(stage),
                                  .kind = kind_of(finding),
                                  .kernels = finding.kernels,
                                  .downcasts = finding.downcasts});
  }
  if (node.layer != kNoLayer) {
    group->layers.push_back(node.layer);
  }
  ++group->nodes;
  group->relative = relative <= group->relative ? group->relative : relative;
  for (const size_t side : kSides) {
    group->errors[side] = std::hypot(group->errors[side], finding.errors[side]);
  }
}

void add_sources(const std::vector<Node>& nodes, const Replay& replay, Explanation& explanation) {
  Both<double> norms{};
  double count = 0;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const NodeFinding& finding = replay.nodes[index];
    if (!finding.source) {
      explanation.propagated += finding.differs ? 1 : 0;
      continue;
    }
    for (const StageDifference& stage : finding.stages) {
      add_source(nodes[index], finding, std::string(stage.stage), visible(true, stage.relative),
                 explanation.sources);
    }
    if (finding.stages.empty()) {
      add_source(nodes[index], finding, {}, visible(true, finding.own), explanation.sources);
    }
    explanation.verdict = std::max(explanation.verdict, kind_of(finding));
    norms = {std::hypot(norms[0], finding.errors[0]), std::hypot(norms[1], finding.errors[1])};
    ++count;
  }
  for (SourceGroup& group : explanation.sources) {
    const double root = std::sqrt(static_cast<double>(group.nodes));
    group.errors = {group.errors[0] / root, group.errors[1] / root};
  }
  if (count > 0) {
    explanation.errors = {norms[0] / std::sqrt(count), norms[1] / std::sqrt(count)};
  }
}

void add_cause(const Replay& replay, const Trace& trace, Explanation& explanation) {
  const std::optional<size_t> source = main_source(replay);
  if (replay.fault && explanation.fault) {
    const NodeFinding& finding = replay.nodes[replay.fault->node];
    explanation.cause = {explanation.fault->node.location, finding.faulty, finding.own};
  } else if (source) {
    const NodeFinding& finding = replay.nodes[*source];
    const std::optional<size_t> nearer = explanation.nearer();
    explanation.cause = {
        location_in(trace, *source, finding.first_row), {nearer == 1U, nearer == 0U}, finding.own};
  }
}

void add_notes(const std::vector<Node>& nodes, const Replay& replay, Explanation& explanation) {
  std::map<size_t, Both<bool>> unlike_run;  // By node.
  for (const size_t side : kSides) {
    if (const std::optional<Suspect>& suspect = replay.unlike_run[side]) {
      unlike_run[suspect->node][side] = true;
    }
  }
  for (const auto& [node, on] : unlike_run) {
    explanation.notes.push_back(fmt::format(
        "On {}, {} gives other bits alone, in poisoned memory, than in the whole run: it "
        "depends on something besides its inputs, such as the plan around it, stale memory or an "
        "address.",
        sides_phrase(on), nodes[node].name()));
  }
  if (replay.lost_at) {
    explanation.notes.push_back(
        fmt::format("The replay could not follow the run past {}: no later node was checked or "
                    "looked at as a source.",
                    nodes[*replay.lost_at].name()));
  }
}

}  // namespace

NodeReport describe_node(const Suspect& suspect, const Both<Side>& sides,
                         const Both<const Trace*>& traces) {
  const OpInstance& instance = suspect.instance;
  const int64_t row = suspect.element.row;
  NodeReport report{.location = location_in(*traces[0], suspect.node, row),
                    .output = instance.output_type().to_string()};
  for (const Operand& operand : instance.operands) {
    report.inputs.push_back(operand.type().to_string());
  }
  for (const size_t side : kSides) {
    report.kernels[side] = traces[side]->nodes[suspect.node].kernels.at(row);
    report.batches[side] = instance.batch_holding(row, sides[side].batch()).batch;
    for (const Operand& operand : instance.operands) {
      TensorType type = operand.type();
      type.shape[0] =
          operand.kind == Operand::Kind::kPerToken ? report.batches[side] : type.shape[0];
      report.batch_inputs[side].push_back(type.to_string());
    }
  }
  return report;
}

std::optional<size_t> main_source(const Replay& replay) {
  constexpr double kFarLarger = 16;
  const auto largest = std::ranges::max_element(replay.nodes, {}, &NodeFinding::own);
  const auto first = std::ranges::find_if(replay.nodes, [&](const NodeFinding& node) {
    return node.source && !(node.own * kFarLarger < largest->own);
  });
  return first == replay.nodes.end() ? std::nullopt
                                     : std::optional<size_t>(first - replay.nodes.begin());
}

void summarise(const ExplainContext& context, const Replay& replay, const Both<Side>& sides,
               const Both<const Trace*>& traces, Explanation& explanation) {
  const std::vector<Node>& nodes = context.nodes();
  if (replay.first) {
    explanation.verdict = Verdict::kRounding;
    explanation.first = describe_node(*replay.first, sides, traces);
  }
  if (const std::optional<Suspect>& fault = replay.fault) {
    explanation.verdict = Verdict::kBug;
    explanation.fault = {describe_node(*fault, sides, traces), replay.nodes[fault->node].faulty,
                         replay.failed_check.failure(), replay.failed_check.score.holds()};
  }
  add_sources(nodes, replay, explanation);
  add_cause(replay, *traces[0], explanation);
  explanation.checked_share =
      static_cast<double>(replay.checked_values) / static_cast<double>(max64(replay.values, 1));
  explanation.followed_to_the_end = !replay.lost_at;
  for (size_t index = 0; index < replay.lost_at.value_or(nodes.size()); ++index) {
    const NodeFinding& finding = replay.nodes[index];
    explanation.growth.push_back(
        {nodes[index].name(), nodes[index].layer, nodes[index].role == kLayerOutputRole,
         visible(finding.differs, finding.relative), visible(finding.source, finding.own)});
  }
  explanation.range = replay.range;
  if (replay.routes.count > 0) {
    explanation.routes = replay.routes;
  }
  if (context.workload().has_logits() && replay.nodes.back().differs) {
    explanation.logits = context.compare_logits(
        {replay.outputs[0]->values<float>(), replay.outputs[1]->values<float>()},
        traces[0]->outputs);
  }
  add_notes(nodes, replay, explanation);
}

}  // namespace lockstep
