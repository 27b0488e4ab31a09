// What one setup of a case has gathered, over all the windows of its input, and the measurements
// that come of it.
#pragma once

#include "engine/base/digest.h"
#include "harness/check/run_checker.h"
#include "harness/run/results/result.h"
#include "harness/trace/comparator.h"

namespace lockstep {

/// A setup's results against something named.
struct Drift {
  std::string against;
  TraceComparator comparator;

  Comparison result(bool has_layers) const;
};

/// Of a scenario's run.
ScenarioFigures scenario_figures(const std::string& kind, const RunSummary& summary);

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
  /// Of an engine that is not transparent: whether it shows its layers without a change of bits.
  bool shows_layers = false;

  Perplexity perplexity;
  std::optional<ScenarioFigures> scenario;
  std::vector<double> losses;
  int64_t not_finite = 0;

  std::optional<BoundScore> bound;
  /// The checks that were made, each with its first failure or with nothing.
  std::map<CheckKind, std::string> checks;

  void check(CheckKind kind, const std::string& failure);
  void add_summary(const RunSummary& summary);
  /// Of a scenario only the outputs count, since a hit decides how many other tokens are evaluated.
  void add_layer_digests(const Trace& trace, bool only_outputs);
  void count_not_finite(const Trace& trace);
  void add_findings(const RunFindings& findings, const Workload& workload);

  /// The results and the layers so far, for telling whether two setups agree.
  std::string bits() const;
};

}  // namespace lockstep
