#include "harness/check/run_checker.h"

#include <algorithm>
#include <cmath>

#include "engine/base/portable.h"
#include "harness/check/cache_check.h"
#include "harness/engines/model.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

/// What the script says that a session should give the graph.
std::vector<int32_t> expected_input(CapturedNode::Input input, const RunStep& step) {
  std::map<int32_t, int32_t> first_rows;
  std::map<int32_t, int32_t> last_positions;
  for (int32_t row = 0; row < std::ssize(step.tokens); ++row) {
    first_rows.try_emplace(step.tokens[row].slot, row);
    last_positions[step.tokens[row].slot] = step.trace.tokens[row].position;
  }
  const auto index_of = [&](int32_t row) {
    using enum CapturedNode::Input;
    const ScriptToken& token = step.tokens[row];
    switch (input) {
      case kTokens:
        return token.token;
      case kPositions:
      case kOutputPositions:
        return step.trace.tokens[row].position;
      case kSequences:
      case kOutputSequences:
        return token.slot;
      case kLastPositions:
        return last_positions[token.slot];
      case kOutputRows:
        return row;
      case kFirstRows:
        return first_rows[token.slot];
      case kTokenTypes:
        break;
    }
    return 0;
  };
  std::vector<int32_t> expected;
  for (int32_t row = 0; row < std::ssize(step.tokens); ++row) {
    if (input < CapturedNode::Input::kOutputRows || step.tokens[row].output) {
      expected.push_back(index_of(row));
    }
  }
  return expected;
}

/// The first value that is not finite, and those that differ most from another run's.
std::vector<Element> suspects_in(const Tensor& values, const CheckedNode* other) {
  std::vector<Element> suspects;
  if (other != nullptr && other->node.result.values.type() == values.type()) {
    suspects = telling_differences(other->node.result.values, values);
  }
  if (const std::optional<Element> bad = first_non_finite(values)) {
    suspects.push_back(*bad);
  }
  return suspects;
}

bool is_of_attention(const CapturedNode& node) {
  return node.location.op == Attention::kName || node.cells[0] || node.cells[1];
}

}  // namespace

StepFilter spread_steps() {
  return [due = 0.0](const RunStep& step) mutable {
    constexpr double kStride = 0.25;
    const bool is_due = step.progress >= due && !step.trace.outputs.empty();
    due = is_due ? std::min(step.progress + kStride, 1.0) : due;
    return is_due;
  };
}

std::vector<TraceRow> typical_tokens(const Script& script, int64_t batch) {
  const std::vector<ScriptToken> tokens = script.passes(batch).front().actions.front().tokens;
  std::map<int32_t, int32_t> lengths;
  Both<std::vector<TraceRow>> chosen;
  for (int64_t first = 0; first < std::ssize(tokens); first += batch) {
    std::vector<TraceRow> outputs;
    const auto part = std::span(tokens).subspan(first, min64(batch, std::ssize(tokens) - first));
    for (const ScriptToken& entry : part) {
      const TraceRow row{entry.request, lengths[entry.slot]++, entry.token};
      if (entry.output) {
        outputs.resize(std::min<size_t>(outputs.size(), 1));
        outputs.push_back(row);
      }
    }
    if (!outputs.empty()) {
      chosen[chosen[0].empty() ? 0 : 1] = outputs;
    }
  }
  chosen[0].insert(chosen[0].end(), chosen[1].begin(), chosen[1].end());
  return chosen[0];
}

const CheckedNode* CheckedToken::find(const std::string& node) const {
  const auto found = std::ranges::find_if(
      nodes, [&](const CheckedNode& checked) { return checked.node.location.node == node; });
  return found == nodes.end() ? nullptr : &*found;
}

bool RunFindings::fails(CheckKind kind) const {
  return std::ranges::count(violations, kind, &Violation::check) > 0;
}

std::optional<Violation> RunFindings::earliest_violation() const {
  const auto earliest = std::ranges::min_element(violations, {}, &Violation::step);
  return earliest == violations.end() ? std::nullopt : std::optional(*earliest);
}

/// Attention is left to the layer check, since sums in F16 fit no class on some long inputs.
std::optional<Violation> find_unfitting(std::span<const CheckedToken> tokens,
                                        std::span<const CheckedToken> others) {
  constexpr double kClearly = 2;
  for (const CheckedToken& token : tokens) {
    const auto same = std::ranges::find(others, token.token, &CheckedToken::token);
    for (const CheckedNode& node : token.nodes) {
      const bool is_unfitting =
          same != others.end() && node.check.fits_no_class && !is_of_attention(node.node);
      const CheckedNode* other = is_unfitting ? same->find(node.node.location.node) : nullptr;
      if (other != nullptr && other->check.precision && node.error > kClearly * other->error) {
        return Violation{CheckKind::kBound,
                         fmt::format("its error of {:.2g} matches no known precision, where the "
                                     "other setup has {} and an error of {:.2g}",
                                     node.error, name_of(*other->check.precision), other->error),
                         node.node.location.at(token.token),
                         token.token.step,
                         token.event,
                         node.error};
      }
    }
  }
  return std::nullopt;
}

RunChecker::RunChecker(Checker& checker, Side side, CheckPlan plan,
                       std::span<const CheckedToken> others)
    : checker_(checker),
      side_(std::move(side)),
      plan_(std::move(plan)),
      others_(others),
      tokens_left_(plan_.tokens.size()) {
  for (const TraceRow& token : plan_.tokens) {
    tokens_.push_back({token});
  }
}

RunSummary RunChecker::run(const Workload& workload, RunRequest request) {
  std::optional<CacheTracker> cache;
  if (plan_.tracks_cache) {
    cache.emplace(*workload.model, *workload.script, side_, checker_.pool());
  }
  request.on_step = [&, next = std::move(request.on_step)](const RunStep& step) {
    if (cache) {
      cache->follow(step);
    }
    return next ? next(step) : cache || plan_.steps || tokens_left_ > 0;
  };
  RunSummary summary = lockstep::run(workload, side_, attach(std::move(request)));
  if (cache) {
    add_cache_findings(*cache, *workload.script);
  }
  if (plan_.compares_cells) {
    compare_cells_with_others();
  }
  return summary;
}

/// The tracker stops at its first violation, after which its other checks prove nothing.
void RunChecker::add_cache_findings(const CacheTracker& cache, const Script& script) {
  if (script.has(Action::Kind::kShift)) {
    findings_.worst_shift = cache.worst_shift();
  }
  if (const std::optional<Violation>& violation = cache.violation()) {
    findings_.violations.insert(findings_.violations.begin(), *violation);
    return;
  }
  findings_.cache_checks.insert(CheckKind::kState);
  if (script.has(Action::Kind::kReuse)) {
    findings_.cache_checks.insert(CheckKind::kHit);
  }
  if (findings_.worst_shift) {
    findings_.cache_checks.insert(CheckKind::kShift);
  }
}

void RunChecker::compare_cells_with_others() {
  for (size_t index = 0; index < others_.size(); ++index) {
    if (std::optional<Violation> violation =
            compare_cells(others_[index], tokens_[index], plan_.compares_cells.value_or(0))) {
      // Between two runs of a text, nothing says which of the two counts is the wrong one.
      violation->check = plan_.compares_cells == 0 ? CheckKind::kCeiling : violation->check;
      findings_.violations.push_back(*violation);
      return;
    }
    if (plan_.compares_cells > 0 && shows_cells(others_[index]) && shows_cells(tokens_[index])) {
      findings_.cache_checks.insert(CheckKind::kState);
    }
  }
}

RunRequest RunChecker::attach(RunRequest request) {
  if (plan_.empty()) {
    return request;
  }
  request.capture = [this](const RunStep& step) { return capture(step); };
  request.on_step = [this, next = std::move(request.on_step)](const RunStep& step) {
    report_if_differs(step.differs_node_by_node, step);
    return !next || next(step);
  };
  return request;
}

void RunChecker::check_after(const RunStep& step) {
  if (std::exchange(last_checked_step_, step.index) != step.index) {
    ++findings_.checked_evaluations;
    const Capture capture{.all_rows = plan_.every_value,
                          .visit = [&](CapturedNode node) { visit(std::move(node), step); }};
    report_if_differs(step.session->visit_nodes(capture, step.trace), step);
  }
}

/// What the checks found holds for production only if the nodes alone give its bits.
void RunChecker::report_if_differs(bool differs_node_by_node, const RunStep& step) {
  if (differs_node_by_node) {
    report({CheckKind::kRepeat,
            "run a node at a time, with no fusion, streams or replay, it gave other bits"},
           step.trace.tokens.front(), step);
  }
}

std::optional<Capture> RunChecker::capture(const RunStep& step) {
  ++findings_.evaluations;
  Capture capture{.all_rows = plan_.every_value};
  present_.clear();
  for (size_t index = 0; index < tokens_.size(); ++index) {
    const TraceRow& token = tokens_[index].token;
    const int64_t row = token.step < 0 || token.step == step.index ? step.row_of(token) : -1;
    if (row >= 0) {
      present_.push_back(index);
      tokens_[index].event = step.event_of(token);
      if (std::ranges::count(capture.rows, row) == 0) {
        capture.rows.push_back(row);
      }
    }
  }
  tokens_left_ -= present_.size();
  const bool wanted = plan_.steps && plan_.steps(step);
  if (present_.empty() && !wanted) {
    return std::nullopt;
  }
  ++findings_.checked_evaluations;
  last_checked_step_ = step.index;
  capture.visit = [this, &step](CapturedNode node) { visit(std::move(node), step); };
  return capture;
}

void RunChecker::visit(CapturedNode node, const RunStep& step) {
  heartbeat();
  if (plan_.layer && node.location.layer != *plan_.layer) {
    return;
  }
  std::vector<size_t> owners;
  std::ranges::copy_if(present_, std::back_inserter(owners), [&](size_t index) {
    return std::ranges::count(node.rows, tokens_[index].token) > 0;
  });
  check_graph_inputs(node, step);
  if (findings_.fails(CheckKind::kBound) && owners.empty()) {
    return;
  }
  const bool has_other = !owners.empty() && owners.front() < others_.size();
  CheckedNode checked =
      check(std::move(node), has_other ? &others_[owners.front()] : nullptr, step);
  add_precision(checked);
  add_finding(checked, step);
  checked.node.instance.reset();
  checked.node.whole_batch = nullptr;
  if (side_.can(Capability::kGraph)) {
    checked.node.result.values = {};
  }
  for (const size_t index : owners) {
    tokens_[index].nodes.push_back(checked);
  }
}

CheckedNode RunChecker::check(CapturedNode node, const CheckedToken* other, const RunStep& step) {
  if (!node.instance) {
    const std::string reason = node.why_no_instance;
    return {std::move(node), {.why_not_checked = reason}};
  }
  const Tensor& values = node.result.values;
  std::optional<OracleSample> own;
  // A shared sample of some values was drawn before there was anything to suspect.
  if (shared_sample_ == nullptr ||
      (node.instance->random_inputs && shared_sample_->size() < values.shape().elements() &&
       first_non_finite(values))) {
    // Reading a weight's rows from its file costs far more than multiplying by them.
    constexpr int64_t kBudgetInMemory = int64_t{1} << 24;
    int64_t budget = node.instance->operands.front().source ? 0 : kBudgetInMemory;
    std::vector<Element> suspects =
        suspects_in(values, other != nullptr ? other->find(node.location.node) : nullptr);
    if (plan_.layer) {
      budget = 4 * kCloseLook;
      suspects.push_back({0, 0, plan_.column % values.shape().width()});
    }
    own.emplace(*node.instance, values.shape().width(), plan_.every_value ? kEveryValue : budget,
                suspects, checker_.pool(), &checker_.weights());
  }
  OracleSample& sample = own ? *own : *shared_sample_;
  NodeCheck check = checker_.check(sample, node.result, side_, node.whole_batch);
  // Exact kernels are ours, and the op cases run each in guarded memory. A library's is run so
  // here.
  if (!check.failed() && !node.result.exact && node.whole_batch && side_.can(Capability::kGraph) &&
      ran_alone_.emplace(node.instance->role, step.trace.tokens.size(), step.trace.outputs.size())
          .second) {
    NodeCheck alone = checker_.check_alone(node.whole_batch(), side_);
    check = alone.failed() ? alone : check;
  }
  const bool has_error = check.failed() || (!side_.can(Capability::kGraph) &&
                                            (check.precision || check.fits_no_class));
  const double error = has_error && shared_sample_ == nullptr ? sample.error(values) : 0;
  std::optional<RouteChoice> route;
  if (const auto parts = record_of(node.instance->op).route_row;
      parts != nullptr && node.instance->rows() == 1) {
    route = route_choice(node.instance->op, parts(values.values<float>()).experts,
                         node.instance->operands[0].tensor.values<float>());
  }
  return {std::move(node), std::move(check), error, std::move(route)};
}

/// A node is checked on its own inputs, so nothing else would notice that they are the wrong ones.
void RunChecker::check_graph_inputs(const CapturedNode& node, const RunStep& step) {
  for (const auto& [input, given] : node.graph_inputs) {
    const std::vector<int32_t> expected = expected_input(input, step);
    if (const auto wrong = std::ranges::mismatch(expected, given).in1; wrong != expected.end()) {
      const int64_t row = wrong - expected.begin();
      report(
          {CheckKind::kState,
           fmt::format("{} was given the wrong index for row {}", node.location.node, row),
           node.location},
          (input >= CapturedNode::Input::kOutputRows ? step.trace.outputs : step.trace.tokens)[row],
          step);
    }
  }
}

void RunChecker::add_precision(const CheckedNode& checked) {
  const NodeCheck& check = checked.check;
  if (!check.precision && !check.fits_no_class) {
    return;
  }
  const bool multiplies = record_of(checked.node.instance->op).multiplies_by_weight;
  const size_t kind = is_of_attention(checked.node) ? 1 : multiplies ? 0 : 2;
  auto& [coarsest, majority] = fits_[kind];
  coarsest = std::max(coarsest, check.precision.value_or(coarsest));
  majority += check.precision ? 1 : -1;
  KnownPrecisions& known = findings_.precisions;
  *std::array{&known.matmul, &known.attention, &known.other}[kind] =
      majority > 0 ? std::optional(coarsest) : std::nullopt;
}

void RunChecker::add_finding(CheckedNode& checked, const RunStep& step) {
  const CapturedNode& node = checked.node;
  NodeCheck& check = checked.check;
  if (check.fits_no_class && findings_.unfitting_op.empty()) {
    findings_.unfitting_op = node.location.op;
  }
  if (!check.why_not_checked.empty() && !check.failed()) {
    return;
  }
  const Element wrong = check.locate(node.result.values.shape().elements() / std::ssize(node.rows));
  if (check.failed()) {
    report({.check = check.score.holds() ? CheckKind::kGuards : CheckKind::kBound,
            .message = check.failure(),
            .location = node.location,
            .relative = checked.error,
            .column = wrong.column},
           node.rows[wrong.row], step);
  }
  BoundScore& bound = findings_.bound ? *findings_.bound : findings_.bound.emplace();
  if (shared_sample_ != nullptr) {
    bound = check.score;
    if (node.result.limit && node.instance->random_inputs && !check.failed()) {
      bound.precision = name_of(check.precision.value_or(oracle::Precision::kF32));
    }
  } else if (check.is_long_sum || check.failed()) {
    BoundScore named = check.score;
    named.node = node.location.node;
    bound.keep_worse(named);
  }
}

void RunChecker::report(Violation violation, const TraceRow& token, const RunStep& step) {
  if (!findings_.fails(violation.check)) {
    violation.location = violation.location.at(token);
    violation.step = step.index;
    violation.event = step.event_of(token);
    findings_.violations.push_back(std::move(violation));
  }
}

}  // namespace lockstep
