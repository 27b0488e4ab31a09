// Holds all of a run to the float64 model, where the checks of nodes see only a sample and cannot
// see how the nodes are wired. docs/verdicts.md explains both checks:
//
//   layer     each layer on the engine's own input to it, for every token
//   envelope  the logits, from the tokens on
#pragma once

#include <memory>

#include "harness/check/run_comparison.h"

namespace lockstep {

/// What a text's runs on one side have shown so far.
struct RunsOfText {
  const Trace* plain = nullptr;    ///< With the values of the logits. Null: it is run.
  const Trace* watched = nullptr;  ///< With those of the layers too. Null: the same.
};

/// For one workload of a model that we can run. It remembers what several setups can share.
class ReferenceChecker {
 public:
  /// `checker` outlives it.
  ReferenceChecker(Checker& checker, Workload workload);
  ~ReferenceChecker();
  ReferenceChecker(const ReferenceChecker&) = delete;
  ReferenceChecker& operator=(const ReferenceChecker&) = delete;

  /// `known` is what the side declares, or what the checks of its nodes have found. The precision
  /// of other kinds of op is the finest that explains most of the run. Another engine
  /// runs once more, with the logits of every token.
  ReferenceFindings check_text(const Side& side, const KnownPrecisions& known,
                               RunsOfText runs = {});

  /// The same for the sequences of a scenario that end with these tokens, and for all that it
  /// shifts.
  ReferenceFindings check_sequences(const Side& side, const KnownPrecisions& known,
                                    std::vector<TraceRow> last_tokens);

  /// Runs a text on a side, and makes only the check that gave this violation.
  bool shows(const Side& side, const Violation& violation, const oracle::Rounding& rounding);

  /// Runs a text on a side, and gives its logits' relative distance from float64.
  double error_of(const Side& side);

 private:
  SequenceReference& text();
  ReferenceFindings check_runs(const Side& side, const KnownPrecisions& known, RunsOfText runs);
  ReferenceFindings check_head(const Side& side, const KnownPrecisions& known,
                               const oracle::Rounding& rounding);

  Checker& checker_;
  Workload workload_;
  std::unique_ptr<SequenceReference> text_;
  std::unique_ptr<ReferenceChecker> every_output_;
  std::vector<std::tuple<std::string, KnownPrecisions, ReferenceFindings>> by_bits_;
};

}  // namespace lockstep
