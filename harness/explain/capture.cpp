// For runs that cannot be replayed: a scenario, whose cache changes as it goes, and any run in an
// engine that cannot run single ops. The sides are compared as they play, and then run again to
// capture and check the nodes of the tokens that tell most.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "harness/check/cache_check.h"
#include "harness/explain/steps.h"
#include "harness/explain/wording.h"
#include "harness/run/tally.h"
#include "harness/support/progress.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

using enum Capability;
using Nodes = Watch::Nodes;

struct SideComparison {
  std::vector<NodeDifference> nodes;
  std::optional<NodeDifference> first;
  LogitsDifference logits;
  std::vector<Both<TraceRow>> suspects;
  Both<RunSummary> summaries;
};

/// "Qcur" of "Qcur-12:MUL_MAT", and "attn_q.weight" of "blk.3.attn_q.weight:MUL_MAT". A node
/// without a name goes by its op.
std::string role_of(const Location& node) {
  std::string role = node.node.substr(0, node.node.find(':'));
  const std::string suffix = fmt::format("-{}", node.layer);
  const std::string prefix = fmt::format("blk.{}.", node.layer);
  role.resize(role.size() - (role.ends_with(suffix) ? suffix.size() : 0));
  return role == "node" ? node.op : role.substr(role.starts_with(prefix) ? prefix.size() : 0);
}

/// A node counts once. On one token it may round nothing by chance, as attention does at position
/// 0.
std::vector<PrecisionTally> tally_precisions(const std::vector<CheckedToken>& tokens) {
  std::vector<PrecisionTally> tallies;
  for (const CheckedNode& last : tokens.back().nodes) {
    const CheckedNode* other = tokens.front().find(last.node.location.node);
    const bool takes_other = other != nullptr && (last.check.precision == oracle::Precision::kF32 ||
                                                  !other->check.precision);
    const NodeCheck& check = (takes_other ? *other : last).check;
    if (check.failed() || (!check.precision && check.why_not_checked.empty())) {
      continue;
    }
    auto known = std::ranges::find_if(tallies, [&](const PrecisionTally& tally) {
      return tally.op == last.node.location.op && tally.precision == check.precision &&
             tally.why_not == check.why_not_checked;
    });
    if (known == tallies.end()) {
      known =
          tallies.insert(known, {last.node.location.op, check.precision, check.why_not_checked});
    }
    ++known->nodes;
  }
  return tallies;
}

std::set<oracle::Precision> classes_in(const std::vector<PrecisionTally>& tallies) {
  std::set<oracle::Precision> classes;
  for (const PrecisionTally& tally : tallies) {
    if (tally.precision) {
      classes.insert(*tally.precision);
    }
  }
  return classes;
}

/// Nothing unless the inputs are the same and the outputs are not.
std::optional<SourceGroup> as_source(const Both<const CheckedNode*>& nodes) {
  const CapturedNode& a = nodes[0]->node;
  const CapturedNode& b = nodes[1]->node;
  if (a.inputs_digest.empty() || a.inputs_digest != b.inputs_digest ||
      a.output_type != b.output_type) {
    return std::nullopt;
  }
  const Difference own = compare(b.result.values.values<float>(), a.result.values.values<float>());
  if (own.differing == 0) {
    return std::nullopt;
  }
  SourceGroup group{
      .role = role_of(a.location), .op = a.location.op, .nodes = 1, .relative = own.relative};
  group.layers.assign(a.location.layer == kNoLayer ? 0 : 1, a.location.layer);
  for (const size_t side : kSides) {
    const NodeCheck& check = nodes[side]->check;
    group.kernels[side] = check.precision ? name_of(*check.precision) : "";
    group.errors[side] = nodes[side]->error;
  }
  const NodeCheck& check_a = nodes[0]->check;
  const NodeCheck& check_b = nodes[1]->check;
  group.kind = kind_of_difference(check_a.failed() || check_b.failed(),
                                  check_a.precision && check_b.precision,
                                  check_a.precision == check_b.precision);
  return group;
}

class CaptureStep {
 public:
  CaptureStep(ExplainContext& context, const Both<Repeater>& repeaters, Explanation& result)
      : context_(context),
        repeaters_(repeaters),
        sides_{repeaters[0].side(), repeaters[1].side()},
        result_(result) {}

  std::optional<NodeInRun> run() && {
    context_.progress(0.4, "comparing the nodes");
    compare_sides();
    context_.progress(0.6, "checking the nodes");
    for (const size_t side : kSides) {
      check_side(side);
    }
    if (first_) {
      result_.verdict = Verdict::kRounding;
      result_.first = describe(first_->location, 0);
      result_.first->kernels = first_->kernels;
      note_event(tokens_[1].front().event);
    }
    if (result_.captured) {
      classify(*result_.captured);
    }
    add_growth();
    if (const std::optional<NodeInRun> fault = find_fault(); result_.fault || !first_) {
      return fault;
    }
    return NodeInRun{1, first_->location.node, first_->tokens[1].step};
  }

 private:
  SideComparison compare(const Watch& watch) const {
    const RecordedRun a = record(context_.workloads[0], sides_[0], {watch});
    TraceComparator comparator(&context_.pool());
    comparator.against(a.trace);
    const auto on_step = [&](const RunStep& step) {
      comparator.add(step.trace);
      comparator.expect_one_vocabulary<InputError>();
      return true;
    };
    const RunSummary b =
        lockstep::run(context_.workloads[1], sides_[1], {.watch = watch, .on_step = on_step});
    return {comparator.nodes(),
            result_.scenario ? comparator.earliest() : comparator.first(),
            context_.logits_of(comparator),
            comparator.suspects(),
            {a.summary, b}};
  }

  /// Watching may change what an engine computes. The logits are then compared once more,
  /// unwatched.
  void compare_sides() {
    const bool has_nodes = sides_[0].can(kNodes) && sides_[1].can(kNodes);
    const bool shares_layers_only = different_engines(sides_);
    const Nodes shared = shares_layers_only ? Nodes::kLayers : Nodes::kAll;
    traced_ = compare({.nodes = has_nodes ? shared : Nodes::kResults,
                       .values = true,
                       .unfused = !shares_layers_only});
    bool changed = false;
    for (const size_t side : kSides) {
      result_.sides[side].tracing_changes_it =
          has_nodes && traced_.summaries[side].digests != repeaters_[side].usual_results();
      changed = changed || result_.sides[side].tracing_changes_it;
    }
    plain_ = changed ? compare({.values = true}) : traced_;
    first_ = traced_.first ? traced_.first : plain_.first;
    if (!plain_.nodes.empty() && plain_.nodes.back().differing > 0) {
      result_.logits = plain_.logits;
    }
    if (result_.captured) {
      result_.captured->has_nodes = has_nodes;
      result_.captured->tracing_hides = plain_.first && !traced_.first;
    }
    if (result_.scenario) {
      const ScenarioFigures figures = scenario_figures(result_.scenario->kind, plain_.summaries[1]);
      std::vector<std::string>& lines = result_.scenario->outcome;
      lines = {fmt::format(
          "{}: {} in {}, with {}", figures.kind, counted(figures.requests, "request"),
          counted(figures.evaluations, "evaluation"), counted(figures.events, "event"))};
      if (figures.completions) {
        lines.push_back(counted(figures.completions->distinct, "distinct completion"));
      }
    }
  }

  /// The first token that differs comes first, and the one whose logits differ most comes last.
  CheckPlan plan_for(size_t side) const {
    constexpr double kSecondsOfScenario = 4;
    const ExplainOptions& options = context_.options;
    CheckPlan plan{.every_value = options.every_node};
    if (first_) {
      plan.tokens.push_back(first_->tokens[side]);
    }
    if (result_.scenario) {
      std::ranges::copy(tokens_of(traced_.suspects, side), std::back_inserter(plan.tokens));
      plan.compares_cells = side == 1 && !different_engines(sides_);
    }
    // Other evaluations can be captured without a change to the later ones.
    if (result_.scenario && sides_[side].can(kTransparent)) {
      plan.every_value = options.every_node || options.whole_evaluations;
      plan.steps = [spread = spread_steps(), all = options.every_node,
                    stopwatch = Stopwatch()](const RunStep& step) {
        return spread(step) || all || stopwatch.seconds() < kSecondsOfScenario;
      };
    }
    plan.tracks_cache =
        CacheTracker::applies(context_.workloads[side], sides_[side], plan.every_value);
    plan.tokens.push_back(plain_.logits.peak.value_or(Both<TraceRow>{})[side]);
    return plan;
  }

  void check_side(size_t side) {
    const CheckPlan plan = plan_for(side);
    RunChecker checks(context_.checker, sides_[side], plan, tokens_[0]);
    if (sides_[side].can(kOperands)) {
      checks.run(context_.workloads[side], {});
    }
    const RunFindings& findings = checks.findings();
    violations_[side] = findings.earliest_violation();
    if (side == 1 && plan.steps && !violations_[side] && result_.scenario) {
      result_.scenario->outcome.push_back(fmt::format(
          "the oracle judged {} of B's evaluations, {}", with_commas(findings.checked_evaluations),
          plan.every_value ? "whole" : "each by a sample"));
      result_.checked_share = plan.every_value ? static_cast<double>(findings.checked_evaluations) /
                                                     static_cast<double>(findings.evaluations)
                                               : 0;
    }
    tokens_[side] = std::move(checks).take_tokens();
  }

  /// With the types of each side's operands, if it gave them for this one of the checked tokens.
  NodeReport describe(const Location& location, size_t token) const {
    NodeReport report{location};
    for (const size_t side : kSides) {
      const std::vector<CheckedToken>& tokens = tokens_[side];
      const CheckedNode* node = token < tokens.size() ? tokens[token].find(location.node) : nullptr;
      if (node != nullptr && !node->node.output_type.empty()) {
        report.inputs = report.batch_inputs[side] = node->node.input_types;
        report.output = node->node.output_type;
      }
    }
    return report;
  }

  void note_event(const ScriptEvent& event) {
    if (result_.scenario) {
      result_.scenario->event = event;
    }
  }

  /// Without replay, the precision classes are all that tells one kind of difference from another.
  void classify(CaptureReport& report) {
    for (const size_t side : kSides) {
      report.precisions[side] = tally_precisions(tokens_[side]);
    }
    if (!first_) {
      return;
    }
    for (const size_t side : kSides) {
      const CheckedToken& token = tokens_[side].front();
      if (const CheckedNode* node = token.find(first_->location.node)) {
        report.first_precisions[side] = node->check.precision;
        report.why_not =
            node->check.why_not_checked.empty() ? report.why_not : node->check.why_not_checked;
      } else {
        report.why_not = token.nodes.empty() ? "the engine shows no operands"
                                             : "its op is not among those that are judged";
      }
    }
    // If the first node that differs has different inputs, the sides' sets of classes decide.
    const Both<std::set<oracle::Precision>> classes = {classes_in(report.precisions[0]),
                                                       classes_in(report.precisions[1])};
    const bool is_checked = report.different_engines
                                ? !classes[0].empty() && !classes[1].empty()
                                : report.why_not.empty() && !report.tracing_hides;
    result_.verdict = kind_of_difference(false, is_checked, classes[0] == classes[1]);
    for (const CheckedNode& a : tokens_[0].front().nodes) {
      const CheckedNode* b = tokens_[1].front().find(a.node.location.node);
      if (const std::optional<SourceGroup> source = b ? as_source({&a, b}) : std::nullopt) {
        result_.sources.push_back(*source);
        if (a.node.location.node == first_->location.node && source->kind != Verdict::kDifferent) {
          result_.errors = source->errors;
          result_.verdict = source->kind;
          first_own_ = source->relative;
        }
      }
    }
  }

  /// Only of the nodes whose values are at hand.
  void add_growth() {
    const std::vector<NodeDifference>& nodes = (traced_.first ? traced_ : plain_).nodes;
    result_.nodes = std::ssize(traced_.nodes);
    for (const NodeDifference& node : nodes) {
      result_.layers = max64(result_.layers, node.location.layer + 1);
      const double own = first_ && node.location.node == first_->location.node ? first_own_ : 0;
      if (const std::optional<Difference> values = node.values(); values || own != 0) {
        result_.growth.push_back({node.location.node, node.location.layer, node.layer_output,
                                  visible(node.differing > 0, values ? values->relative : own),
                                  own});
      }
    }
  }

  void report(const Violation& violation, size_t side) {
    const Location& where = violation.location;
    const auto is_its_token = [&](const CheckedToken& checked) {
      return checked.token.step == violation.step && checked.token.sequence == where.sequence &&
             checked.token.position == where.position;
    };
    const size_t token = std::ranges::find_if(tokens_[side], is_its_token) - tokens_[side].begin();
    const std::vector<CheckedToken>& others = tokens_[1 - side];
    const CheckedNode* other = token < others.size() ? others[token].find(where.node) : nullptr;
    FaultReport fault{
        describe(where, token), {}, violation.message, violation.check == CheckKind::kGuards};
    fault.sides[side] = true;
    fault.sides[1 - side] = other != nullptr && other->check.failed();
    if (where.node.empty()) {
      fault.node.location.node = kTheSession;
    }
    note_event(fault.sides[0] ? ScriptEvent{} : violation.event);
    result_.fault = std::move(fault);
    result_.verdict = Verdict::kBug;
  }

  /// Faults that no single node's check shows.
  std::optional<Violation> other_violation(size_t side) const {
    if (const std::optional<TraceRow>& row = plain_.logits.first_non_finite[side]) {
      return Violation{CheckKind::kFinite, "the logits are not finite", Location{"logits"}.at(*row),
                       row->step};
    }
    if (result_.sides[side].tracing_changes_it && sides_[side].can(kTransparent)) {
      return Violation{
          CheckKind::kRepeat,
          "it gives other bits under its own plan than with every node traced and none fused"};
    }
    return std::nullopt;
  }

  /// Side B goes first, since its run is the one in question. Gives a node that failed its own
  /// check.
  std::optional<NodeInRun> find_fault() {
    for (const size_t side : {1, 0}) {
      if (const std::optional<Violation>& violation = violations_[side]) {
        report(*violation, side);
        const bool is_of_node = violation->check == CheckKind::kBound;
        return is_of_node
                   ? std::optional(NodeInRun{side, violation->location.node, violation->step})
                   : std::nullopt;
      }
    }
    const Both<std::optional<Violation>> others = {other_violation(0), other_violation(1)};
    for (const size_t side : {1, 0}) {
      if (const std::optional<Violation>& violation = others[side]; violation && !result_.fault) {
        report(*violation, side);
      }
    }
    const auto& [a, b] = others;
    if (result_.fault && a && b && a->check == b->check) {
      result_.fault->sides = {true, true};
    }
    return std::nullopt;
  }

  ExplainContext& context_;
  const Both<Repeater>& repeaters_;
  Both<Side> sides_;
  Explanation& result_;

  SideComparison traced_;
  SideComparison plain_;
  std::optional<NodeDifference> first_;
  double first_own_ =
      0;  ///< Its difference on identical inputs, if it is a source that was checked.
  Both<std::vector<CheckedToken>> tokens_;
  Both<std::optional<Violation>> violations_;
};

}  // namespace

std::optional<NodeInRun> compare_and_capture(ExplainContext& context, const Both<Repeater>& sides,
                                             Explanation& explanation) {
  return CaptureStep(context, sides, explanation).run();
}

}  // namespace lockstep
