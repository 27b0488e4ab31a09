// What `explain` found. docs/reference/formats.md describes each field.
#pragma once

#include <cmath>
#include <filesystem>

#include "engine/base/portable.h"
#include "harness/check/reference_checker.h"
#include "harness/check/verdict.h"
#include "harness/engines/engine.h"
#include "harness/explain/probe/summation.h"
#include "harness/ops/record.h"
#include "harness/support/names.h"
#include "harness/trace/comparator.h"
#include "reference/oracle/classes.h"

namespace lockstep {

struct RepeatCount {
  int64_t runs = 0;
  int64_t odd = 0;  ///< The runs that did not give the usual result.

  /// The clean runs that rule out the race at its observed rate, with a 1 in 400 chance of a miss.
  int64_t runs_to_clear() const { return odd == 0 ? 2 : ceil_div(6 * runs, odd); }
};

struct SideReport {
  Setup setup;
  bool exact = true;
  Facts facts;
  RepeatCount whole;
  RepeatCount node;
  double seconds = 0;
  bool tracing_changes_it = false;

  bool races() const { return whole.odd > 0 || node.odd > 0; }
};

/// A node as the two sides run it.
struct NodeReport {
  Location location;
  std::vector<std::string> inputs;  ///< Types, for all the tokens.
  std::string output;
  Both<int64_t> batches{};  ///< The rows of the call that makes this token.
  Both<std::vector<std::string>> batch_inputs;
  Both<std::string> kernels;
};

// The nodes of faults that lie in no node.
inline constexpr std::string_view kTheEngine = "the engine";  ///< A crash, a hang or a bad answer.
inline constexpr std::string_view kTheSession = "the session";

struct FaultReport {
  NodeReport node;
  Both<bool> sides{};
  std::string message;
  bool stray_write = false;   ///< It wrote out of place, and its values may be right.
  bool is_of_inputs = false;  ///< It is right on its operands, and they are wrong.
};

/// The node that is wrong, or else the one that makes most of the difference.
struct CauseReport {
  Location location;    ///< With the token at which it starts.
  Both<bool> sides{};   ///< That are wrong, or else the one that is further from float64, if known.
  double relative = 0;  ///< The size of the difference there. Zero if it was not measured.
};

struct AxisReport {
  std::string axis;
  Both<std::string> values;
  bool matters = false;
  std::optional<Both<int64_t>> boundary;  ///< Neighbours, the smaller first.
};

/// Nodes of one role that differ on identical inputs.
struct SourceGroup {
  std::string role;
  std::string op;
  std::optional<std::string> stage;
  Verdict kind = Verdict::kRounding;
  std::vector<int64_t> layers;
  int64_t nodes = 0;
  double relative = 0;
  Both<std::string> kernels;  ///< Or the precision classes, where no kernel declares one.
  Both<Downcast> downcasts{};
  Both<double> errors{};

  std::string name() const { return stage ? role + "'s " + *stage : role; }
};

struct GrowthPoint {
  std::string node;
  int layer = kNoLayer;
  bool layer_output = false;
  double relative = 0;
  double own = 0;
};

struct RangeReport {
  double largest = 0;
  std::string node;
  std::optional<Location> first_non_finite;
  Both<bool> non_finite_sides{};

  double f16_headroom() const { return 65504 / largest; }
};

/// A route is one token's experts in one layer.
struct RoutesReport {
  struct Change {
    Location location;
    Both<RouteChoice> choices;
  };

  int64_t count = 0;
  int64_t changed = 0;
  std::optional<Change> first;
};

struct Orders {
  std::string node;
  std::optional<std::string> stage;
  Both<SumOrder> sides;
};

/// Moving some nodes to exact kernels, as it was tried.
struct Workaround {
  struct Cost {
    Setup setup;
    bool changed = false;
    double seconds_before = 0;
    double seconds_after = 0;
    double error_before = 0;
    double error_after = 0;
  };

  Both<std::string> rules;  ///< Empty for a side that needs none.
  int64_t nodes = 0;
  bool works = false;
  bool brings_int8 = false;  ///< Whether the moved matmuls now round their activations.
  Both<Cost> sides;
  std::optional<double> kl_mean;

  /// How many times larger it makes an error, if that is clearly so.
  std::optional<double> worsening() const {
    constexpr double kClearly = 4;
    double most = 0;
    for (const Cost& cost : sides) {
      most = cost.changed && cost.error_before > 0
                 ? std::max(most, cost.error_after / cost.error_before)
                 : most;
    }
    return most > kClearly ? std::optional(most) : std::nullopt;
  }
  /// Side B's, or else side A's.
  const std::string& place() const { return rules[rules[1].empty() ? 0 : 1]; }
};

/// With these switches, in each of `runs` runs, a side was rid of its race or its fault, or else
/// the two sides gave the same bits.
struct SwitchReport {
  size_t side = 0;
  std::vector<Switch> switches;
  Setup setup;
  int64_t runs = 0;
  /// Of the logits against float64, without the switches and with them, if it was measured.
  std::optional<Both<double>> errors;
};

struct Reproducer {
  std::vector<std::string> files;
  std::string command;
  bool shows = false;
  std::vector<std::string> programs;  ///< The files that call a library.
  bool holds_weights = false;         ///< Whether a program does; the case's operands always may.
};

/// Of a scenario, in which side A is the plain run and side B the test one.
struct ScenarioReport {
  std::string kind;
  ScriptEvent event;  ///< What came before the fault, or else before the first difference.
  std::vector<std::string> outcome;  ///< What B did.
  bool explains_node = false;        ///< Whether a node was taken out, and explained alone.
};

/// Counts one op's nodes that fit one precision class, or that were not checked for one reason.
struct PrecisionTally {
  std::string op;
  std::optional<oracle::Precision> precision;
  std::string why_not;
  int64_t nodes = 0;
};

/// Where a side does not run our graph, so that its nodes are captured as they run.
struct CaptureReport {
  bool different_engines = false;
  bool has_nodes = false;      ///< Whether more than the logits could be compared.
  bool tracing_hides = false;  ///< The logits differ, but not while the nodes are watched.
  Both<std::vector<PrecisionTally>> precisions;
  /// Of the cause; or why it was not checked.
  Both<std::optional<oracle::Precision>> first_precisions;
  std::string why_not;
  bool cause_is_checked = false;  ///< Whether both sides showed its operands.
  bool errors_of_logits = false;  ///< Whether the errors are theirs, and not the cause's.
  bool has_node_alone = false;    ///< Whether the cause shows itself when it runs alone.
};

struct Explanation {
  Verdict verdict = Verdict::kIdentical;
  std::string subject;
  bool is_model = true;
  std::string_view output = "logits";  ///< Or "embeddings".
  bool backward = false;               ///< Whether the model ends in gradients.
  int64_t tokens = 0;
  int64_t sequences = 1;
  int64_t nodes = 0;
  int64_t layers = 0;
  Both<SideReport> sides;
  std::string repeated_node;
  std::optional<ScenarioReport> scenario;
  std::optional<CaptureReport> captured;

  std::optional<NodeReport> first;
  std::optional<FaultReport> fault;
  std::optional<CauseReport> cause;
  Both<std::optional<ReferenceFindings>> reference;
  /// How a recorded result has moved since its baseline, if that is all that is wrong with it.
  std::optional<std::string> moved;
  std::vector<AxisReport> axes;
  std::vector<SourceGroup> sources;
  int64_t propagated = 0;    ///< Nodes that differ only because their inputs do.
  double checked_share = 0;  ///< Of all the nodes' values, those that met the oracle.
  bool followed_to_the_end = true;
  std::optional<Both<double>> errors;  ///< Of all the sources, against float64.
  std::vector<GrowthPoint> growth;
  std::optional<RangeReport> range;
  std::optional<RoutesReport> routes;
  std::optional<LogitsDifference> logits;
  std::optional<Orders> orders;
  std::vector<std::string> tried_switches;
  std::optional<SwitchReport> cause_switch;
  std::optional<Workaround> workaround;
  /// If no switch makes the sides equal: batch sizes that give the logits of the larger side's.
  std::vector<int64_t> shared_batches;
  std::optional<Reproducer> reproducer;
  std::vector<std::string> not_checked;  ///< Steps that an engine lacks the capability for.
  std::vector<std::string> notes;

  /// Whether each node ran alone on each side.
  bool is_replayed() const { return !captured && !scenario; }
  bool has_other_engine() const {
    return sides[0].setup.names_program() || sides[1].setup.names_program();
  }
  /// Only the setups of one program can guarantee the same bits.
  bool both_exact() const {
    return sides[0].exact && sides[1].exact && sides[0].setup.program() == sides[1].setup.program();
  }
  bool passed() const {
    return verdict == Verdict::kIdentical ||
           (verdict < Verdict::kUnexplained && !both_exact() && !moved);
  }

  /// The side whose sources are clearly nearer float64, if one is.
  std::optional<size_t> nearer() const {
    constexpr double kClearly = 1.25;
    for (const size_t side : kSides) {
      // A NaN is as far as can be.
      if (errors && (*errors)[side] < HUGE_VAL &&
          !((*errors)[1 - side] <= kClearly * (*errors)[side])) {
        return side;
      }
    }
    return std::nullopt;
  }
};

/// As explanation.json has it.
std::string explanation_json(const Explanation& explanation);

/// Writes explanation.json and explanation.txt.
void write_explanation(const Explanation& explanation, const std::filesystem::path& folder);

}  // namespace lockstep
