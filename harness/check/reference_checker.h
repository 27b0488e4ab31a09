// Holds all of a run to the float64 model, where the checks of nodes see only a sample and cannot
// see how the nodes are wired. docs/verdicts.md explains both checks:
//
//   layer     each layer on the engine's own input to it, for every token
//   envelope  the logits, from the tokens on
#pragma once

#include <memory>

#include "harness/check/run_checker.h"
#include "harness/check/shown_sections.h"
#include "harness/check/verdict.h"
#include "harness/check/known_precisions.h"

namespace lockstep {

struct ReferenceFindings {
  oracle::Rounding rounding;  ///< That was imitated.
  bool is_guessed = false;  ///< Whether that is only the best fit, which no node or word confirms.
  bool is_partial = false;  ///< Whether the reference could not follow some sequence.
  int64_t layers = 0;       ///< Whose outputs were checked.
  /// The worst token's distance from float64, over that of the imitation.
  std::optional<double> layer_ratio;
  std::optional<double> logits_ratio;
  /// The logits' relative distance from float64: the engine's, and the imitation's.
  std::optional<double> error;
  std::optional<double> envelope;
  std::vector<Violation> violations;  ///< Causes before their effects.

  /// Keeps the larger figures, and the earlier violations first.
  void merge(const ReferenceFindings& more);
};

/// Of a difference between two runs that both pass, where their nodes tell nothing.
Verdict verdict_between(const std::optional<ReferenceFindings>& a,
                        const std::optional<ReferenceFindings>& b);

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
  /// of other kinds of op is the finest that explains most of the run. A side that shows no layers
  /// runs once more, with the logits of every token.
  ReferenceFindings check_text(const Side& side, const KnownPrecisions& known,
                               RunsOfText runs = {});

  /// The same for the sequences of a scenario that end with these tokens.
  ReferenceFindings check_sequences(const Side& side, const KnownPrecisions& known,
                                    std::vector<TraceRow> last_tokens);

  /// Runs a text on a side, and makes only the check that gave this violation.
  bool shows(const Side& side, const Violation& violation, const oracle::Rounding& rounding);

  /// Runs a text on a side, and gives its logits' relative distance from float64.
  double error_of(const Side& side);

  struct Sequences;

 private:
  Sequences& text();

  Checker& checker_;
  Workload workload_;
  std::unique_ptr<Sequences> text_;
  std::unique_ptr<ReferenceChecker> every_output_;
  std::vector<std::tuple<std::string, KnownPrecisions, ReferenceFindings>> by_bits_;
};

}  // namespace lockstep
