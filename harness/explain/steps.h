// The steps of an explanation, and what they share. explain.cpp calls them in order.
#pragma once

#include "harness/check/ceiling.h"
#include "harness/check/checker.h"
#include "harness/engines/script_graph.h"
#include "harness/explain/explain.h"
#include "harness/explain/reproducer/vendor_program.h"

namespace lockstep {

/// About how long a run takes on two cores, or on a GPU. It follows from the work alone, so that a
/// slower machine checks no less. All the seconds that limit a step are of this kind.
double nominal_seconds(const Workload& workload, const Side& side);

struct RepeatLimit {
  int64_t runs = kEnoughRepeats;
  double seconds = HUGE_VAL;
  int64_t odd_runs = 10;  ///< That many have shown the race.
};

class ExplainContext {
 public:
  ExplainContext(const Both<Workload>& both, Engines& all, const ExplainOptions& chosen)
      : workloads(both),
        engines(all),
        options(chosen),
        checker(all.pool()),
        references{{{checker, both[0]}, {checker, both[1]}}} {}

  const Workload& workload() const { return workloads[1]; }
  ThreadPool& pool() const { return engines.pool(); }
  /// For the workload of side A or B. Throws Unavailable if the machine lacks the setup.
  Side side(const Setup& setup, size_t index = 1) const;
  void progress(double share, const std::string& step) const;
  /// If the options fix the number of runs, time does not count.
  RepeatLimit limit(double seconds) const;

  /// Whether two sides give the same bits in these nodes. The second ends at its first difference.
  bool agree(const Side& a, const Side& b, Watch::Nodes nodes);
  /// Spares agree() a run.
  void remember(const Side& side, const Trace& trace);
  /// Whether the model's results can be held to float64.
  bool has_reference() const { return workload().has_logits() && workload().model->is_readable(); }
  /// With the tokens' texts.
  LogitsDifference logits_of(const TraceComparator& comparator) const;
  /// The same for logits with a row for each of `outputs`.
  LogitsDifference compare_logits(const Both<std::span<const float>>& logits,
                                  const std::vector<TraceRow>& outputs) const;

  /// Decides whether the sides' nodes can be replayed one by one. The rest of this class needs
  /// that.
  void prepare_replay(const Both<Side>& sides);
  bool replays() const { return !nodes_.empty(); }
  /// In the order of a trace's.
  const std::vector<Node>& nodes() const { return nodes_; }
  std::vector<size_t> reads(size_t node) const;
  OpInstance instance(size_t node, const NodeValues& values) const;
  /// A whole traced run that keeps the values of some nodes.
  RecordedRun fetch(const Side& side, const std::vector<size_t>& nodes) const;

  const Both<Workload>& workloads;
  Engines& engines;
  const ExplainOptions& options;
  Checker checker;
  Both<ReferenceChecker> references;  ///< Sides that run one text share the second.

 private:
  std::optional<ScriptGraph> graph_;
  std::vector<Node> nodes_;
  std::map<std::string, Trace> known_;  ///< By setup.
};

/// Two engines share no nodes but the layers' outputs and the logits.
inline bool different_engines(const Both<Side>& sides) {
  return sides[0].setup.engine() != sides[1].setup.engine();
}

/// Of nodes that differ on identical inputs, by what their checks found.
inline Verdict kind_of_difference(bool failed, bool checked, bool same_precision) {
  if (failed || !checked) {
    return failed ? Verdict::kBug : Verdict::kDifferent;
  }
  return same_precision ? Verdict::kRounding : Verdict::kPrecision;
}

/// F32 [rows, width].
Tensor tensor_of(const TracedNode& node);

// repeats.cpp: whether a side agrees with itself.

/// Runs a side again and again, with its tasks in a new order each time.
class Repeater {
 public:
  /// If it `traces`, every other run has digests of all nodes.
  Repeater(Workload workload, Side side, bool traces)
      : workload_(std::move(workload)), side_(std::move(side)), traces_(traces) {}

  /// At least twice. The limit's runs include those so far.
  Repeater& repeat(const RepeatLimit& limit);
  /// If the side races, traces it until two runs differ or the time is up.
  void locate_race(double seconds);

  const Side& side() const { return side_; }
  /// The commonest trace, which has all nodes if it `traces`; and the digests of its results.
  const Trace& usual() const { return usual_variant().run.trace; }
  const std::vector<uint64_t>& usual_results() const { return usual_variant().run.summary.digests; }
  bool exact() const { return exact_; }
  const KnownPrecisions& declared() const { return usual_variant().run.summary.declared; }
  double seconds() const { return fastest_; }  ///< Of the fastest plain run.
  RepeatCount count() const;
  /// Where a traced run first left the usual one.
  std::optional<NodeDifference> race() const;
  /// Whether all traced runs agree, and no plain one agrees with them.
  bool tracing_changes_it() const;

 private:
  struct Variant {
    RecordedRun run;
    int64_t runs = 0;
  };

  const Variant& usual_variant() const;
  double run_once(bool traced);

  Workload workload_;
  Side side_;
  bool traces_;
  std::vector<Variant> traced_;
  std::vector<Variant> plain_;
  int64_t runs_ = 0;
  bool exact_ = true;
  double fastest_ = 0;
};

/// A node that is studied further, with the inputs on which it shows what it is suspected of.
struct Suspect {
  size_t node = 0;
  Element element;
  OpInstance instance;
};

/// Runs the batch that holds the suspect's row kEnoughRepeats times, or while `seconds` last.
RepeatCount repeat_node(const Suspect& suspect, const Side& side, double seconds = HUGE_VAL);

// library_calls.cpp: inside a node, at the calls that its kernel makes to a library.

inline constexpr std::string_view kSoftmaxStage = "softmax";

struct StageDifference {
  std::string_view stage;
  double relative = 0;
  Element first;
  Element last;
};

/// Which of an attention's three stages differ, in their order. Empty unless both sides run it in
/// stages. Of a long input only some rows are compared, `row` among them.
std::vector<StageDifference> differing_stages(const OpInstance& instance, const Both<Side>& sides,
                                              int64_t row);

/// A value that some matmul makes.
struct SumTarget {
  std::string_view stage;  ///< Empty but in an attention.
  Element element;
};

/// The sums behind a suspect's value, the likeliest first. None unless its op multiplies.
std::vector<SumTarget> sum_targets(const Suspect& suspect, std::span<const StageDifference> stages);

/// The one batch that makes a target on a side, or the matmul within it that does.
struct TargetBatch {
  TargetBatch(const ExplainContext& context, const OpInstance& whole, const Side& of,
              SumTarget sum);

  OpInstance instance;
  Side side;
  SumTarget target;
};

/// The one call to a library that makes a target, which can be made again on other operands: the
/// kernel runs as usual, and they are put in place just before it calls.
class LibraryCall {
 public:
  /// Nothing if no library makes that value.
  static std::optional<LibraryCall> find(TargetBatch batch);

  const VendorCall& arguments() const { return arguments_; }
  const VendorOperands& operands() const { return operands_; }  ///< As the node had them.
  int64_t column() const { return column_; }                    ///< Of the target, in `c`.
  int64_t terms() const { return arguments_.product.a.shape.width(); }
  int64_t columns() const { return arguments_.product.c.shape.width(); }

  /// Where the target's row starts in `a`, and where one term of one of its sums is in `b`.
  int64_t row_start() const;
  int64_t term_index(int64_t column, int64_t term) const;
  /// The target's row of `c`.
  std::vector<float> row_given(const VendorOperands& operands) const;

 private:
  explicit LibraryCall(TargetBatch batch) : batch_(std::move(batch)) {}

  TargetBatch batch_;
  VendorCall arguments_;
  VendorOperands operands_;
  int64_t column_ = 0;
};

/// Of the likeliest sum behind a suspect's value. Nothing unless its op multiplies.
std::optional<Orders> orders_of(const ExplainContext& context, const Both<Side>& sides,
                                const Suspect& suspect, std::span<const StageDifference> stages);

// replay.cpp: all nodes of sides that can run single ops.

struct NodeFinding {
  double relative = 0;  ///< The difference between the sides' own outputs.
  bool differs = false;

  // On identical inputs.
  bool source = false;
  double own = 0;
  int64_t first_row = 0;
  Both<std::string> kernels;
  Both<Downcast> downcasts{};
  Both<std::optional<oracle::Precision>> precisions;
  Both<double> errors{};  ///< Against float64.
  std::vector<StageDifference> stages;
  Both<bool> faulty{};

  bool is_faulty() const { return faulty[0] || faulty[1]; }
};

struct Replay {
  std::vector<NodeFinding> nodes;
  std::optional<Suspect> first;  ///< The first node that differs.
  std::optional<Suspect> fault;  ///< The first that fails its check.
  NodeCheck failed_check;
  std::vector<Suspect> examples;  ///< One source or faulty node of each role.
  /// The first node that gave other bits alone than in the whole run of a side.
  Both<std::optional<Suspect>> unlike_run;
  /// Where a further whole run of a side left its trace, which is a race.
  Both<std::optional<NodeDifference>> races;
  /// The node at which the replay ended early, because it could no longer follow a side's run.
  std::optional<size_t> lost_at;

  int64_t values = 0;
  int64_t checked_values = 0;
  RangeReport range;
  RoutesReport routes;
  Both<std::shared_ptr<const Tensor>> outputs;  ///< Of the last node; null if the replay was lost.
};

/// The values that are already known to be `wrong` are in its samples.
Replay replay_graph(ExplainContext& context, const Both<Side>& sides,
                    const Both<const Trace*>& traces, std::span<const Violation> wrong);
/// A node on the inputs that it has in a run of its own.
OpInstance fetch_instance(const ExplainContext& context, const Side& side, size_t node);
Location location_in(const Trace& trace, size_t node, int64_t row);

// summary.cpp: what a replay found, as an explanation has it.

NodeReport describe_node(const Suspect& suspect, const Both<Side>& sides,
                         const Both<const Trace*>& traces);
/// The source that makes most of the difference: the first, unless a later one is far larger.
std::optional<size_t> main_source(const Replay& replay);

/// Gives an explanation its sources, its growth and its verdict.
void summarise(const ExplainContext& context, const Replay& replay, const Both<Side>& sides,
               const Both<const Trace*>& traces, Explanation& explanation);

// capture.cpp: some evaluations of a run that cannot be replayed.

/// One node in one evaluation of a side.
struct NodeInRun {
  size_t side = 0;
  std::string node;
  int32_t step = 0;
};

/// Whether two sides agree in whatever is being explained.
using Agreement = std::function<bool(const Side& reference, const Side& other)>;

struct CaptureResult {
  std::optional<NodeInRun> suspect;  ///< The node at fault, or else the first that differs.
  Agreement agree;                   ///< In the cause. Null: in their bits.
  /// Whether a side has the fault. Null unless just one side has one that can be told so.
  std::function<bool(const Side&)> has_fault;
};

/// Compares the sides as they run, and checks the nodes of the tokens that tell most.
CaptureResult compare_and_capture(ExplainContext& context, const Both<Repeater>& sides,
                                  Explanation& explanation);

// node_alone.cpp

/// Explains one node of a scenario on the inputs that it had, a row at a time against all at once,
/// and adds that to the scenario's explanation.
void explain_alone(ExplainContext& context, const Both<Side>& sides, const NodeInRun& where,
                   Explanation& explanation);

// captured_replay.cpp: for an engine that runs single ops, but not our graph.

/// Adds the sources that it finds among the nodes of one token.
void replay_captured_nodes(ExplainContext& context, const Both<Side>& sides, const Location& token,
                           Explanation& explanation);

/// Adds the orders of summation and a reproducer, if the cause shows itself when it runs alone.
void study_captured_node(ExplainContext& context, Both<Side> sides, const CauseReport& cause,
                         Explanation& explanation);

// classes.cpp: what captured nodes say of a difference that is no fault.

/// "Qcur" of "Qcur-12:MUL_MAT", and "attn_q.weight" of "blk.3.attn_q.weight:MUL_MAT". A node
/// without a name goes by its op.
std::string role_of(const Location& node);

/// Gives an explanation its precisions, sources, routes, cause and verdict. The first of `tokens`
/// is the first that differs, and the last the one that differs most.
void classify_captured(const Both<std::vector<CheckedToken>>& tokens,
                       std::span<const NodeDifference> nodes, Explanation& explanation);

// reference.cpp: all of each side's results, against the float64 model or else against each other.

/// `last_tokens` are those of a scenario's sequences, and `runs` those of a text that the caller
/// has made. Gives the first violation of each side.
Both<std::optional<Violation>> check_reference(ExplainContext& context, const Both<Side>& sides,
                                               const Both<KnownPrecisions>& known,
                                               std::span<const Both<TraceRow>> last_tokens,
                                               const Both<RunsOfText>& runs,
                                               Explanation& explanation);

/// Whether the sides' difference is over the ceiling. If it leaps in a layer and they are to be
/// `located`, the violation names the node.
std::optional<Violation> check_ceiling(ExplainContext& context, const Both<Side>& sides,
                                       const Ceiling& ceiling, bool located);

/// Makes a violation of these sides the explanation's fault, cause and verdict.
void report_fault(const Violation& violation, const Both<bool>& sides, NodeReport node,
                  Explanation& explanation);

// causes.cpp: the axes and the switches that decide it.

/// The two sides do not agree. An axis matters if changing it alone, from either side, tells.
std::vector<AxisReport> blame_axes(ExplainContext& context, const Both<Side>& sides,
                                   const Agreement& agree);
/// The fewest switches that rid one side of a race, or of a fault of the plan around its nodes.
void find_switches_of_side(ExplainContext& context, const Repeater& suspect, size_t side,
                           Explanation& explanation);
/// The fewest with which a side is rid of its fault, if that comes back without them.
void find_switches_of_fault(ExplainContext& context, const Side& side, size_t index,
                            const std::function<bool(const Side&)>& has_fault,
                            Explanation& explanation);

/// The fewest that make the sides agree, when both have them.
void find_switches_of_both(ExplainContext& context, const Both<Side>& sides,
                           Explanation& explanation);

/// The halves and doubles of a side's batch size, as far as they give its logits. Its own is among
/// them.
std::vector<int64_t> find_shared_batches(ExplainContext& context, const Side& side);

// workaround.cpp

/// Moves the sources to exact kernels and runs both sides again: first to each side's own exact
/// backend, and then to every exact one. Gives the trial that worked, or else the first; nothing if
/// no rule would move anything.
std::optional<Workaround> find_workaround(ExplainContext& context, const Both<Side>& sides,
                                          const Replay& replay, const Both<double>& seconds);

/// The shortest `place` rules that name the `chosen` nodes and no others. Empty if there are none.
std::string place_rules_for(const std::vector<Node>& nodes, const std::vector<bool>& chosen,
                            const std::string& backend);

// reproducer/reproducer.cpp: files that show a finding without the model.

/// What a reproducer should show.
struct Symptom {
  const Suspect& suspect;
  Verdict verdict;
  size_t side = 0;  ///< That has the bug or the race.
};

/// A value in which the sides show a bug or a difference, if they do.
std::optional<Element> find_symptom(const Symptom& symptom, const Both<Side>& sides,
                                    Checker& checker);

/// Adds a program on ggml's interface, if the sides' engine has one to give.
void write_ggml_program(ExplainContext& context, const Both<Side>& sides, const Symptom& given,
                        const std::filesystem::path& folder, Reproducer& reproducer);

/// A case file with the fewest tokens and weight rows tried that show the symptom, and a standalone
/// program for each library if one of its calls shows it.
Reproducer write_reproducer(ExplainContext& context, const Both<Side>& sides,
                            const Symptom& symptom, const std::vector<SumTarget>& targets,
                            const std::filesystem::path& folder);

}  // namespace lockstep
