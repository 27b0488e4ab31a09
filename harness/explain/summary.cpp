#include "harness/explain/summary.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/explain/effect.h"

namespace lockstep {
namespace {

Verdict kind_of(const NodeFinding& finding) {
  if (finding.is_faulty()) {
    return Verdict::kBug;
  }
  return finding.downcasts[0] == finding.downcasts[1] ? Verdict::kRounding : Verdict::kPrecision;
}

/// Zero stands for the same bits, and the two zeros differ by nothing.
double visible(bool differs, double relative) {
  return differs && relative == 0 ? std::numeric_limits<double>::min() : relative;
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

void add_sources(const std::vector<Node>& nodes, const Survey& survey, Explanation& explanation) {
  Both<double> norms{};
  double count = 0;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const NodeFinding& finding = survey.nodes[index];
    if (!finding.source) {
      explanation.inheritors += finding.differs ? 1 : 0;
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

void add_notes(const std::vector<Node>& nodes, const Survey& survey, Explanation& explanation) {
  for (const size_t side : kSides) {
    if (const std::optional<Suspect>& suspect = survey.unfaithful[side]) {
      explanation.notes.push_back(fmt::format(
          "On side {}, {} gives other bits alone, in poisoned memory, than in the whole run: it "
          "depends on something besides its inputs, such as the plan around it, stale memory or an "
          "address.",
          kSideNames[side], nodes[suspect->spot.node].name()));
    }
  }
  if (survey.lost_at) {
    explanation.notes.push_back(
        fmt::format("The replay could not follow the run past {}: no later node was judged or "
                    "looked at as a source.",
                    nodes[*survey.lost_at].name()));
  }
}

}  // namespace

Location location_of(const Trace& trace, Spot spot) {
  const TracedNode& node = trace.nodes[spot.node];
  const TraceRow& row = trace.rows_of(node)[spot.row];
  return {node.name, node.op, node.layer, row.sequence, row.position};
}

NodeReport describe_node(const Suspect& suspect, const Both<Side>& sides,
                         const Both<const Trace*>& traces) {
  NodeReport report{.location = location_of(*traces[0], suspect.spot),
                    .output = output_type(suspect.site.problem).to_string()};
  for (const Operand& operand : suspect.site.problem.operands) {
    report.inputs.push_back(operand.tensor.type().to_string());
  }
  for (const size_t side : kSides) {
    report.kernels[side] = traces[side]->nodes[suspect.spot.node].kernel_at(suspect.spot.row);
    report.batches[side] = batch_holding(suspect.site, sides[side], suspect.spot.row).rows;
    for (const Operand& operand : suspect.site.problem.operands) {
      TensorType type = operand.tensor.type();
      type.shape[0] =
          operand.kind == Operand::Kind::kPerToken ? report.batches[side] : type.shape[0];
      report.batch_inputs[side].push_back(type.to_string());
    }
  }
  return report;
}

void summarise(Inquiry& inquiry, const Survey& survey, const Both<Side>& sides,
               const Both<const Trace*>& traces, Explanation& explanation) {
  const std::vector<Node>& nodes = inquiry.subject.nodes();
  if (survey.first) {
    explanation.verdict = Verdict::kRounding;
    explanation.first = describe_node(*survey.first, sides, traces);
  }
  if (const std::optional<Fault>& fault = survey.fault) {
    explanation.verdict = Verdict::kBug;
    explanation.fault = {describe_node(fault->suspect, sides, traces),
                         survey.nodes[fault->suspect.spot.node].faulty, fault->breach.complaint,
                         fault->breach.trespass};
  }
  add_sources(nodes, survey, explanation);
  explanation.judged_share =
      static_cast<double>(survey.judged_values) / static_cast<double>(max64(survey.values, 1));
  explanation.followed_to_the_end = !survey.lost_at;
  for (size_t index = 0; index < survey.lost_at.value_or(nodes.size()); ++index) {
    const NodeFinding& finding = survey.nodes[index];
    explanation.growth.push_back(
        {nodes[index].name(), nodes[index].layer, nodes[index].role == kLayerOutputRole,
         visible(finding.differs, finding.relative), visible(finding.source, finding.own)});
  }
  RangeReport& range =
      explanation.range.emplace(RangeReport{survey.largest, nodes[survey.largest_node].name()});
  if (survey.non_finite) {
    range.first_non_finite = location_of(*traces[0], survey.non_finite->spot);
    range.non_finite_sides = survey.non_finite->sides;
  }
  if (survey.routes > 0) {
    RoutesReport& routes =
        explanation.routes.emplace(RoutesReport{survey.routes, survey.changed_routes});
    if (const std::optional<ChangedRoute>& first = survey.first_changed_route) {
      routes.first = {location_of(*traces[0], first->spot), first->choices};
    }
  }
  if (inquiry.subject.ends_in_logits() && survey.nodes.back().differs) {
    explanation.logits = compare_logits(
        survey.outputs[0]->values<float>(), survey.outputs[1]->values<float>(), traces[0]->outputs,
        [&](int32_t token) { return inquiry.subject.token_text(token); }, inquiry.pool);
  }
  add_notes(nodes, survey, explanation);
}

}  // namespace lockstep
