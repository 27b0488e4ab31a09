// What `explain` found. docs/reference/formats.md describes each field.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/portable.h"
#include "engine/graph/graph.h"
#include "engine/runtime/backend.h"
#include "harness/explain/probe/summation.h"
#include "harness/explain/side.h"

namespace lockstep {

/// From the mildest to the gravest. Only an outside engine can be `different`, where nothing could
/// be judged.
enum class Verdict : uint8_t { kIdentical, kRounding, kPrecision, kDifferent, kBug, kRace };

inline std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 6> kNames = {"identical", "rounding", "precision",
                                                      "different", "bug",      "race"};
  return kNames[static_cast<size_t>(verdict)];
}

struct RepeatCount {
  /// The time that a setup gets to show that it is rid of a fault.
  static constexpr double kSecondsToClear = 20;

  int64_t runs = 0;
  int64_t odd = 0;  ///< Those that did not give the usual result.

  /// So many that the fault, at the rate that was seen, would escape them once in 400 times.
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

/// One token of one node; or in a backward pass a sequence or a weight's row, as in a TraceRow.
struct Location {
  std::string node;
  std::string op;
  int layer = kNoLayer;
  int32_t sequence = 0;
  int32_t position = 0;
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

struct FaultReport {
  NodeReport node;
  Both<bool> sides{};
  std::string complaint;
  bool trespass = false;  ///< It wrote out of place, and its values may be right.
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
  Both<std::string> kernels;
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

struct Flip {
  struct Choice {
    int32_t token = 0;
    std::optional<std::string> text;
    double margin = 0;
  };
  int32_t sequence = 0;
  int32_t position = 0;
  Both<Choice> choices;
};

struct LogitsReport {
  int64_t rows = 0;
  double relative = 0;
  double kl_mean = 0;
  double kl_max = 0;
  int64_t non_finite_rows = 0;  ///< On either side. They count in no other figure but `relative`.
  std::vector<Flip> flips;
};

/// A token's experts in one layer.
struct RouteChoice {
  std::vector<int64_t> experts;
  double margin = 0;  ///< Of the lowest score that was chosen over the highest that was not.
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

struct CureTrial {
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
  bool brings_int8 = false;  ///< Whether the moved products now round their activations.
  Both<Cost> sides;
  std::optional<double> kl_mean;

  /// Side B's, or else side A's.
  const std::string& place() const { return rules[rules[1].empty() ? 0 : 1]; }
};

/// With `axis` at `value`, a side gave the bits of its plainest plan in every one of `runs` runs.
/// In an outside engine the two sides then gave the same bits, or one that raced kept to its own;
/// and `setup` may have more switches.
struct SwitchReport {
  size_t side = 0;
  std::string axis;
  std::string value;
  Setup setup;
  int64_t runs = 0;
};

struct Reproducer {
  std::vector<std::string> files;
  std::string command;
  bool shows = false;
  std::vector<std::string> programs;  ///< Those of the files that call a library.
  bool holds_weights = false;         ///< Whether a program does; the case's operands always may.
};

/// Of a scenario, in which side A is the plain run and side B the eventful one.
struct ScenarioReport {
  std::string kind;
  /// What came before the fault, or else before the first difference.
  std::string event = "none";
  std::string event_words;
  std::vector<std::string> outcome;  ///< What B did, and how far it drifted.
  bool studies_node = false;         ///< Whether a node was taken out, and explained alone.
};

/// So many of a side's nodes of one op keep a precision class; or were not judged, for one reason.
struct PrecisionTally {
  std::string op;
  std::string precision;
  std::string why_not;
  int64_t nodes = 0;
};

/// The node of a fault that is a crash, a hang or a wrong answer.
inline constexpr std::string_view kTheEngine = "the engine";

/// Where a side runs in an outside engine.
struct OutsideReport {
  bool lined_up = false;     ///< Two engines, which share only the layers' outputs and the logits.
  bool one_program = false;  ///< Only then can the sides promise the same bits.
  bool tracing_hides = false;  ///< The logits differ, but not while the nodes are watched.
  Both<bool> traced{};
  Both<std::vector<PrecisionTally>> precisions;
  Both<std::string> first_precisions;  ///< Of the first node that differs, where it was judged.
  std::string why_not;                 ///< If it was not.
  std::vector<std::string> switches;   ///< That were tried.
};

struct Explanation {
  Verdict verdict = Verdict::kIdentical;
  std::string subject;
  bool is_model = true;
  bool backward = false;  ///< Whether the model ends in gradients.
  int64_t tokens = 0;
  int64_t sequences = 1;
  int64_t nodes = 0;
  int64_t layers = 0;
  Both<SideReport> sides;
  std::string repeated_node;

  std::optional<ScenarioReport> scenario;
  std::optional<OutsideReport> outside;
  std::optional<NodeReport> first;
  std::optional<FaultReport> fault;
  std::vector<AxisReport> axes;
  std::vector<SourceGroup> sources;
  int64_t inheritors = 0;
  double judged_share = 0;  ///< Of all the nodes' values, those that met the oracle.
  bool followed_to_the_end = true;
  std::optional<Both<double>> errors;  ///< Of all the sources, against float64.
  std::vector<GrowthPoint> growth;
  std::optional<RangeReport> range;
  std::optional<RoutesReport> routes;
  std::optional<LogitsReport> logits;
  std::optional<Orders> orders;
  std::optional<SwitchReport> culprit;
  std::optional<CureTrial> trial;
  std::optional<Reproducer> reproducer;
  std::vector<std::string> notes;

  bool both_exact() const {
    return sides[0].exact && sides[1].exact && (!outside || outside->one_program);
  }

  bool passed() const {
    return verdict == Verdict::kIdentical || (verdict < Verdict::kBug && !both_exact());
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

}  // namespace lockstep
