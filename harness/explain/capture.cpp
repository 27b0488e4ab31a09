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

class CaptureStep {
 public:
  CaptureStep(ExplainContext& context, const Both<Repeater>& repeaters, Explanation& result)
      : context_(context),
        repeaters_(repeaters),
        sides_{repeaters[0].side(), repeaters[1].side()},
        result_(result) {}

  CaptureResult run() && {
    context_.progress(0.2, "comparing the nodes");
    compare_sides();
    context_.progress(0.22, "checking the nodes");
    for (const size_t side : kSides) {
      check_side(side);
    }
    const Both<std::optional<Violation>> of_layers =
        check_reference(context_, sides_, known_, last_tokens(), {}, result_);
    if (first_) {
      result_.verdict = Verdict::kRounding;
      result_.first = describe(first_->location, 0);
      result_.first->kernels = first_->kernels;
      result_.cause = {first_->location};
      note_event(tokens_[1].front().event);
    }
    if (result_.captured) {
      classify_captured(tokens_, traced_.nodes, result_);
    }
    add_growth();
    CaptureResult found = find_fault(of_layers);
    if (!result_.fault && first_) {
      found.suspect = NodeInRun{1, first_->location.node, first_->tokens[1].step};
      found.agree = agreement_in_cause();
    }
    return found;
  }

 private:
  /// Of the sequences of a scenario that the reference gets.
  std::vector<Both<TraceRow>> last_tokens() const {
    std::vector<Both<TraceRow>> tokens = traced_.suspects;
    tokens.insert(tokens.end(), plain_.suspects.begin(), plain_.suspects.end());
    return tokens;
  }

  /// One node of one token of a text, on any side.
  static std::optional<CheckedNode> check_one(ExplainContext& context, const Side& side,
                                              TraceRow token, const Location& node) {
    token.step = -1;
    RunChecker checks(context.checker, side, {.tokens = {token}, .layer = node.layer});
    checks.run(context.workload(), {});
    const std::vector<CheckedToken> tokens = std::move(checks).take_tokens();
    const CheckedNode* found = tokens.front().find(node.node);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }

  /// Where the cause is a node's precision, the question is what changes that.
  Agreement agreement_in_cause() const {
    if (result_.verdict != Verdict::kPrecision || result_.scenario || different_engines(sides_) ||
        !result_.cause ||
        result_.cause->location.node == result_.first.value_or(NodeReport{}).location.node) {
      return nullptr;
    }
    const auto cause =
        std::ranges::find(traced_.nodes, result_.cause->location.node,
                          [](const NodeDifference& one) { return one.location.node; });
    if (cause == traced_.nodes.end() || cause->differing == 0) {
      return nullptr;
    }
    return [&context = context_, node = result_.cause->location, token = cause->tokens[1]](
               const Side& a, const Side& b) {
      const auto precision = [&](const Side& side) {
        return check_one(context, side, token, node).value_or(CheckedNode{}).check.precision;
      };
      return precision(a) == precision(b);
    };
  }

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
    // Checking an evaluation takes about a hundred times as long as running it.
    constexpr double kCheckedSeconds = 0.04;
    const ExplainOptions& options = context_.options;
    CheckPlan plan{.every_value = options.every_node};
    if (first_) {
      plan.tokens.push_back(first_->tokens[side]);
    }
    std::ranges::copy(tokens_of(traced_.suspects, side), std::back_inserter(plan.tokens));
    if (side == 1 && !different_engines(sides_) &&
        (result_.scenario || !context_.has_reference())) {
      plan.compares_cells =
          result_.scenario ? layers_with_equal_cells(*context_.workload().model) : 0;
    }
    // Other evaluations can be captured without a change to the later ones.
    if (result_.scenario && sides_[side].can(kTransparent)) {
      plan.every_value = options.every_node || options.whole_evaluations;
      plan.steps = [spread = spread_steps(), all = options.every_node,
                    share = kCheckedSeconds / nominal_seconds(context_.workloads[side],
                                                              sides_[side])](const RunStep& step) {
        return spread(step) || all || step.progress <= share;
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
    known_[side] = known_precisions(repeaters_[side].declared(), findings.precisions);
    if (side == 1 && plan.steps && !violations_[side] && result_.scenario) {
      result_.scenario->outcome.push_back(fmt::format(
          "the oracle checked {} of B's evaluations, {}", with_commas(findings.checked_evaluations),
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

  /// Only of the nodes whose values are at hand.
  void add_growth() {
    const std::vector<NodeDifference>& nodes = (traced_.first ? traced_ : plain_).nodes;
    result_.nodes = std::ssize(traced_.nodes);
    for (const NodeDifference& node : nodes) {
      result_.layers = max64(result_.layers, node.location.layer + 1);
      const bool is_first =
          first_ && node.location.node == first_->location.node && !result_.sources.empty();
      const double own = is_first && result_.sources.front().role == role_of(node.location)
                             ? result_.sources.front().relative
                             : 0;
      if (const std::optional<Difference> values = node.values(); values || own != 0) {
        result_.growth.push_back({node.location.node, node.location.layer, node.layer_output,
                                  visible(node.differing > 0, values ? values->relative : own),
                                  own});
      }
    }
  }

  /// Among the checked tokens of a side; past their end if it is none of them.
  size_t token_of(const Violation& violation, size_t side) const {
    const auto is_its_token = [&](const CheckedToken& checked) {
      return checked.token.step == violation.step &&
             checked.token.sequence == violation.location.sequence &&
             checked.token.position == violation.location.position;
    };
    return std::ranges::find_if(tokens_[side], is_its_token) - tokens_[side].begin();
  }

  void report(const Violation& violation, size_t side,
              const std::optional<Violation>& of_other_side) {
    const Location& where = violation.location;
    const size_t token = token_of(violation, side);
    const std::vector<CheckedToken>& others = tokens_[1 - side];
    const CheckedNode* other = token < others.size() ? others[token].find(where.node) : nullptr;
    Both<bool> sides{};
    sides[side] = true;
    sides[1 - side] = (other != nullptr && other->check.failed()) ||
                      (of_other_side && of_other_side->location.node == where.node);
    note_event(sides[0] ? ScriptEvent{} : violation.event);
    sides = violation.check == CheckKind::kCeiling ? Both<bool>{} : sides;
    report_fault(violation, sides, describe(where, token < others.size() ? token : 0), result_);
  }

  /// Faults that no single node's check shows.
  std::optional<Violation> other_violation(size_t side) const {
    if (const std::optional<TraceRow>& row = plain_.logits.first_non_finite[side]) {
      return Violation{CheckKind::kFinite, fmt::format("the {} are not finite", result_.output),
                       Location{std::string(result_.output)}.at(*row), row->step};
    }
    if (result_.sides[side].tracing_changes_it && sides_[side].can(kTransparent)) {
      return Violation{
          CheckKind::kRepeat,
          "it gives other bits under its own plan than with every node traced and none fused"};
    }
    return std::nullopt;
  }

  /// The layer check sees every token, and so knows better than a sample where a node goes wrong.
  std::optional<Violation> first_violation(size_t side,
                                           const std::optional<Violation>& of_layers) const {
    const std::optional<Violation>& of_nodes = violations_[side];
    // Cells that differ from the plain run's may only follow from a wrong layer before theirs.
    const bool only_follows = of_nodes && of_layers && of_nodes->check == CheckKind::kState &&
                              !sides_[side].can(kReadableCache) &&
                              of_layers->location.layer != kNoLayer &&
                              of_layers->location.layer < of_nodes->location.layer;
    if (of_layers && of_layers->check != CheckKind::kEnvelope &&
        (!(of_nodes && result_.scenario) || only_follows)) {
      const bool is_as_good = of_nodes && of_layers->check != CheckKind::kBound &&
                              of_nodes->check == CheckKind::kBound &&
                              of_nodes->location.layer <= of_layers->location.layer &&
                              of_nodes->location.layer != kNoLayer;
      return is_as_good ? of_nodes : of_layers;
    }
    for (const std::optional<Violation>& violation :
         {of_nodes,
          different_engines(sides_) ? std::nullopt
                                    : find_unfitting(tokens_[side], tokens_[1 - side]),
          other_violation(side)}) {
      if (violation) {
        return violation;
      }
    }
    return of_layers;
  }

  /// How any side can be asked whether it has the fault of this one.
  std::function<bool(const Side&)> fault_test(const Violation& violation, size_t side) const {
    const ReferenceFindings findings = result_.reference[side].value_or(ReferenceFindings{});
    if (!findings.violations.empty() && findings.violations.back().check != CheckKind::kBound) {
      const oracle::Rounding other = result_.reference[1 - side].value_or(findings).rounding;
      const oracle::Rounding rounding =
          findings.rounding.with_coarser_of(different_engines(sides_) ? findings.rounding : other);
      return [&context = context_, last = findings.violations.back(), rounding](const Side& tried) {
        return context.references[1].shows(tried, last, rounding);
      };
    }
    const size_t token = token_of(violation, side);
    if (violation.check != CheckKind::kBound || token == tokens_[side].size()) {
      return nullptr;
    }
    return [&context = context_, row = tokens_[side][token].token,
            node = violation.location](const Side& tried) {
      const NodeCheck check = check_one(context, tried, row, node).value_or(CheckedNode{}).check;
      return check.failed() || check.fits_no_class;
    };
  }

  /// Side B goes first, since its run is the one in question.
  CaptureResult find_fault(const Both<std::optional<Violation>>& of_layers) {
    const Both<std::optional<Violation>> found = {first_violation(0, of_layers[0]),
                                                  first_violation(1, of_layers[1])};
    const auto gravity = [&](size_t side) {
      return found[side] ? verdict_of(found[side]->check) : Verdict::kIdentical;
    };
    const size_t side = gravity(0) > gravity(1) ? 0 : 1;
    const std::optional<Violation>& violation = found[side];
    if (!violation || violation->check == CheckKind::kCeiling) {
      if (CaptureResult over = hold_to_ceiling(); result_.fault || !violation) {
        // Without layers, the ceiling can name only the model's output.
        if (violation && result_.fault && result_.fault->node.location.is_model_output()) {
          report(*violation, side, found[1 - side]);
        }
        return over;
      }
    }
    report(*violation, side, found[1 - side]);
    CaptureResult result;
    if (violation->check == CheckKind::kBound) {
      result.suspect = NodeInRun{side, violation->location.node, violation->step};
    }
    result.has_fault = result_.scenario || found[1 - side] ? nullptr : fault_test(*violation, side);
    if (result.has_fault) {
      result.agree = [has_fault = result.has_fault](const Side& a, const Side& b) {
        return has_fault(a) == has_fault(b);
      };
    }
    return result;
  }

  void compare_with_watched_runs(const Ceiling& ceiling) {
    for (const size_t side : kSides) {
      const auto logits = [&](Nodes nodes) {
        return record(context_.workloads[side], sides_[side], {{nodes, true}}).trace;
      };
      if (const std::optional<Violation> violation =
              result_.sides[side].tracing_changes_it
                  ? check_watched_run(logits(Nodes::kResults), logits(Nodes::kLayers), ceiling,
                                      context_.pool())
                  : std::nullopt) {
        report_fault(*violation, {side == 0, side == 1}, {violation->location}, result_);
      }
    }
  }

  /// Where there is no reference, or where it could not follow a sequence.
  CaptureResult hold_to_ceiling() {
    const Workload& workload = context_.workload();
    const auto is_whole = [](const std::optional<ReferenceFindings>& findings) {
      return findings && !findings->is_partial;
    };
    if (!workload.has_logits() || std::ranges::all_of(result_.reference, is_whole)) {
      return {};
    }
    context_.progress(0.7, "measuring where the difference leaps");
    const Ceiling ceiling = Ceiling::of(coarser_of(known_[0], known_[1]), *workload.model);
    const std::optional<Violation> violation = check_ceiling(context_, sides_, ceiling, true);
    if (!violation) {
      compare_with_watched_runs(ceiling);
      return {};
    }
    report_fault(*violation, {}, describe(violation->location, 0), result_);
    return {.agree = [&context = context_, ceiling](const Side& a, const Side& b) {
      return !check_ceiling(context, {a, b}, ceiling, false);
    }};
  }

  ExplainContext& context_;
  const Both<Repeater>& repeaters_;
  Both<Side> sides_;
  Explanation& result_;

  SideComparison traced_;
  SideComparison plain_;
  std::optional<NodeDifference> first_;
  Both<KnownPrecisions> known_;
  Both<std::vector<CheckedToken>> tokens_;
  Both<std::optional<Violation>> violations_;
};

}  // namespace

CaptureResult compare_and_capture(ExplainContext& context, const Both<Repeater>& sides,
                                  Explanation& explanation) {
  return CaptureStep(context, sides, explanation).run();
}

}  // namespace lockstep
