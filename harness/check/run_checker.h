// Checks the nodes of a running model in some of its evaluations, each node on its own inputs.
#pragma once

#include "harness/check/checker.h"
#include "harness/check/violation.h"
#include "harness/engines/workload.h"
#include "harness/ops/record.h"

namespace lockstep {

class CacheTracker;

using StepFilter = std::function<bool(const RunStep&)>;

/// Up to five evaluations with outputs, from the start of a run to its end. For one run only.
StepFilter spread_steps();

/// The tokens to check in a text: the first and last outputs of the first batch that has any, and
/// of the last. They are in the first pass, and their `step` is -1.
std::vector<TraceRow> typical_tokens(const Script& script, int64_t batch);

struct CheckPlan {
  std::vector<TraceRow> tokens;  ///< Their evaluations are checked.
  StepFilter steps;              ///< Also check the evaluations that this accepts.
  bool every_value = false;      ///< Else a sample of each node.

  /// Check only the nodes of this layer, and far more of their values, `column` among them.
  std::optional<int> layer;
  int64_t column = 0;

  // In a scenario.
  bool tracks_cache = false;  ///< With a CacheTracker.
  /// Compare the cells that each token sees with those of the other run: their values in so many
  /// layers, and their number in all.
  std::optional<int> compares_cells;

  bool empty() const { return tokens.empty() && !steps; }
};

/// One of the plan's tokens in one node.
struct CheckedNode {
  CapturedNode node;  ///< Without its instance; and without its output, if the side can rerun it.
  NodeCheck check;
  double error = 0;                  ///< Relative, against float64. Only where the output is kept.
  std::optional<RouteChoice> route;  ///< Of a router.
};

/// One of the plan's tokens.
struct CheckedToken {
  TraceRow token;
  ScriptEvent event;
  std::vector<CheckedNode> nodes;

  const CheckedNode* find(const std::string& node) const;
};

struct RunFindings {
  std::optional<BoundScore> bound;  ///< Absent if no node could be checked.
  /// The first of each check that failed. One kind of failure must not hide another, since a known
  /// variance may excuse it.
  std::vector<Violation> violations;
  std::set<CheckKind> cache_checks;  ///< That were made to the end.
  std::optional<double>
      worst_shift;           ///< The largest error of a shifted key, as a share of its bound.
  std::string unfitting_op;  ///< Of a node that no precision class fits.
  /// The coarsest classes that fit, for each kind of op in which most nodes fit one.
  KnownPrecisions precisions;
  int64_t evaluations = 0;
  int64_t checked_evaluations = 0;

  bool fails(CheckKind kind) const;
  std::optional<Violation> earliest_violation() const;
};

/// A node of `tokens` that fits no precision class, where the same node of the same token in
/// `others` fits one and is clearly nearer float64.
std::optional<Violation> find_unfitting(std::span<const CheckedToken> tokens,
                                        std::span<const CheckedToken> others);

class RunChecker {
 public:
  /// `others` are the same tokens in another run. The values that differ most from theirs are in
  /// each sample. It and `checker` outlive this object.
  RunChecker(Checker& checker, Side side, CheckPlan plan,
             std::span<const CheckedToken> others = {});

  /// Runs the workload with the plan's checks. If nothing else needs the rest of the run, it ends
  /// after the last of the plan's tokens.
  RunSummary run(const Workload& workload, RunRequest request);
  /// For a caller that runs a text or an op itself: adds the captures to `request`.
  RunRequest attach(RunRequest request);

  /// From `on_step`, for a transparent engine: checks the evaluation that has just run, if the plan
  /// has not.
  void check_after(const RunStep& step);
  /// An op case's oracle answers serve all its setups.
  void share_sample(OracleSample& sample) { shared_sample_ = &sample; }

  const RunFindings& findings() const { return findings_; }
  std::vector<CheckedToken> take_tokens() && { return std::move(tokens_); }

 private:
  std::optional<Capture> capture(const RunStep& step);
  void report_if_differs(bool differs_node_by_node, const RunStep& step);
  void visit(CapturedNode node, const RunStep& step);
  CheckedNode check(CapturedNode node, const CheckedToken* other, const RunStep& step);
  void check_graph_inputs(const CapturedNode& node, const RunStep& step);
  void add_cache_findings(const CacheTracker& cache, const Script& script);
  void compare_cells_with_others();
  void add_precision(const CheckedNode& checked);
  void add_finding(CheckedNode& checked, const RunStep& step);
  void report(Violation violation, const TraceRow& token, const RunStep& step);

  Checker& checker_;
  Side side_;
  CheckPlan plan_;
  std::span<const CheckedToken> others_;
  OracleSample* shared_sample_ = nullptr;

  std::vector<CheckedToken> tokens_;
  std::vector<size_t> present_;  ///< The plan's tokens that the current evaluation has.
  size_t tokens_left_;
  int32_t last_checked_step_ = -1;
  /// The roles that have run alone, each with the tokens and outputs of that evaluation.
  std::set<std::tuple<std::string, size_t, size_t>> ran_alone_;
  /// For matmuls, attention and other ops: the coarsest class, and the nodes that fit one less
  /// those that do not.
  std::array<std::pair<oracle::Precision, int64_t>, 3> fits_{};
  RunFindings findings_;
};

}  // namespace lockstep
