// What one setup of a case has gathered, over all the windows of its input, and the measurements
// that come of it.
#pragma once

#include "engine/base/digest.h"
#include "harness/check/reference_checker.h"
#include "harness/check/run_checker.h"
#include "harness/run/results/result.h"
#include "harness/trace/comparator.h"
#include "harness/trace/sketch.h"

namespace lockstep {

struct Tally;

/// A setup's results against something named.
struct Drift {
  std::string against;
  TraceComparator comparator;
  const Tally* other = nullptr;  ///< Of the setup that it is against, if it is one.

  Comparison result(bool has_layers) const;
};

/// Of a scenario's run.
ScenarioFigures scenario_figures(const std::string& kind, const RunSummary& summary);

struct DifferenceSizes {
  double peak = 0;
  double median = 0;

  bool doubles(const DifferenceSizes& other) const {
    return peak > 2 * other.peak || median > 2 * other.median;
  }
  void raise_to(const DifferenceSizes& other) {
    *this = {std::max(peak, other.peak), std::max(median, other.median)};
  }
};

struct Tally {
  Description engine;
  Digest results;
  std::map<int, Digest> layers;
  std::set<std::string> kernels;
  bool exact = true;
  double seconds = 0;

  std::optional<Drift> drift;
  std::optional<Drift> gap;
  std::optional<Drift> accuracy;
  std::optional<Difference> op_accuracy;  ///< Against the oracle's unrounded values.
  std::optional<std::string> first_row;
  double op_envelope = 0;
  /// Of an engine that is not transparent: whether it shows its layers without a change of bits.
  bool shows_layers = false;

  Perplexity perplexity;
  std::optional<ScenarioFigures> scenario;
  std::vector<double> losses;
  int64_t not_finite = 0;

  std::optional<BoundScore> bound;
  KnownPrecisions declared;
  KnownPrecisions found;  ///< By the checks of its nodes.
  std::optional<ReferenceFindings> reference;
  DifferenceSizes checked;              ///< The largest drift or gap of a window that was checked.
  DifferenceSizes checked_errors;       ///< Likewise of `accuracy`.
  std::optional<int64_t> first_chunk;   ///< Of the current window, if the text has several.
  std::optional<int64_t> failed_chunk;  ///< That of the first violation.
  Sketch sketch;
  /// The checks that were made, each with its first failure or with nothing.
  std::map<CheckKind, std::string> checks;

  void check(CheckKind kind, const std::string& failure);
  void add_summary(const RunSummary& summary);
  /// Of a scenario only the outputs count, since a hit decides how many other tokens are evaluated.
  void add_layer_digests(const Trace& trace, bool only_outputs);
  void count_not_finite(const Trace& trace);
  void add_findings(const RunFindings& findings, const Workload& workload);

  void add_violation(const Violation& violation, const Workload& workload);
  void add_reference(const ReferenceFindings& findings, const Workload& workload);
  /// Drawn tokens are left out, since they may change.
  void add_to_sketch(const RunStep& step);
  KnownPrecisions precisions() const { return known_precisions(declared, found); }
  /// Of a drift or a gap.
  Verdict verdict_on(const Drift& difference) const;
  /// The results and the layers so far, for telling whether two setups agree.
  std::string bits() const;
};

}  // namespace lockstep
