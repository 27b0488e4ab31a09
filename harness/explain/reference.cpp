// The checks that see all of a side's results, where the checks of its nodes see a sample.
#include <algorithm>

#include "harness/explain/steps.h"

namespace lockstep {
namespace {

using Nodes = Watch::Nodes;

std::optional<Violation> compare_with(
    const ExplainContext& context, const Both<Side>& sides, const Watch& watch,
    const std::function<std::optional<Violation>(const TraceComparator&)>& check) {
  const auto workload = [&](size_t side) {
    const Workload& own = context.workloads[side];
    return watch.nodes == Nodes::kResults ? with_every_output(own).value_or(own) : own;
  };
  const Trace a = record(workload(0), sides[0], {watch}).trace;
  if (std::optional<Violation> constant = find_constant_logits(a)) {
    return constant;
  }
  TraceComparator comparator(&context.pool());
  comparator.against(a);
  const auto compare = [&](const RunStep& step) {
    comparator.add(step.trace);
    return true;
  };
  run(workload(1), sides[1], {.watch = watch, .on_step = compare});
  return check(comparator);
}

}  // namespace

Both<std::optional<Violation>> check_reference(ExplainContext& context, const Both<Side>& sides,
                                               const Both<KnownPrecisions>& known,
                                               std::span<const Both<TraceRow>> last_tokens,
                                               const Both<RunsOfText>& runs,
                                               Explanation& explanation) {
  Both<std::optional<Violation>> first;
  if (!context.has_reference()) {
    return first;
  }
  // As in a sweep, the smaller batch shows what precision to expect of the larger.
  for (const size_t side : sides[0].batch() <= sides[1].batch() ? kSides : Both<size_t>{1, 0}) {
    context.progress(0.25, std::string("checking the layers of side ") + kSideNames[side]);
    const std::optional<ReferenceFindings>& smaller = explanation.reference[1 - side];
    const KnownPrecisions own =
        smaller && sides[0].setup.family() == sides[1].setup.family()
            ? after_smaller_batch(known[side], smaller->rounding, *context.workload().model)
            : known[side];
    const ReferenceFindings& findings = explanation.reference[side].emplace(
        context.workload().is_scenario()
            ? context.references[side].check_sequences(sides[side], own,
                                                       tokens_of(last_tokens, side))
            : context.references[1].check_text(sides[side], own, runs[side]));
    if (!findings.violations.empty()) {
      // A node's check has the better message, and its layer's knows where the fault starts.
      Violation& violation = first[side].emplace(findings.violations.front());
      violation.location.position = findings.violations.back().location.position;
      violation.location.sequence = findings.violations.back().location.sequence;
      violation.step = findings.violations.back().step;
      violation.relative =
          violation.relative > 0 ? violation.relative : findings.violations.back().relative;
    }
  }
  return first;
}

std::optional<Violation> check_ceiling(ExplainContext& context, const Both<Side>& sides,
                                       const Ceiling& ceiling, bool located) {
  const auto over = [&](const TraceComparator& comparator) {
    return check_ceiling(comparator, ceiling);
  };
  const bool has_nodes = sides[0].can(Capability::kNodes) && sides[1].can(Capability::kNodes);
  std::optional<Violation> found =
      has_nodes ? compare_with(context, sides, {Nodes::kLayers, true}, over) : std::nullopt;
  if (!found) {
    return compare_with(context, sides, {.values = true}, over);  // Watching may hide a fault.
  }
  const int layer = found->location.layer;
  if (!located || layer == kNoLayer || different_engines(sides)) {
    return found;
  }
  const Watch watch{Nodes::kAll, true, [&](const TracedNode& node) { return node.layer == layer; }};
  const std::optional<Violation> node = compare_with(
      context, sides, watch,
      [&](const TraceComparator& comparator) { return find_leap(comparator, ceiling); });
  return node && node->location.layer == layer ? node : found;
}

void report_fault(const Violation& violation, const Both<bool>& sides, NodeReport node,
                  Explanation& explanation) {
  if (node.location.node.empty()) {
    node.location.node = kTheSession;
  }
  explanation.cause = {node.location, sides, violation.relative};
  explanation.fault = {std::move(node), sides, violation.message,
                       violation.check == CheckKind::kGuards, violation.is_of_inputs};
  explanation.errors.reset();  // They are those of a harmless difference.
  explanation.verdict = std::min(verdict_of(violation.check), Verdict::kBug);
}

}  // namespace lockstep
