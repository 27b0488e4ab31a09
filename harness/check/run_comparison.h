// The layer check and the envelope for one run, with a closer look at the nodes where they find
// most.
#pragma once

#include "harness/check/known_precisions.h"
#include "harness/check/run_checker.h"
#include "harness/check/shown_sections.h"
#include "harness/check/verdict.h"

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

/// The reference for some whole sequences, with what does not depend on the engine.
struct SequenceReference {
  SequenceReference(SharedModel& shared, std::span<const BatchToken> tokens, ThreadPool& pool)
      : model(shared, tokens, pool) {}

  const SectionReference& whole() {
    return logits ? *logits
                  : logits.emplace(model, Section{nullptr, &model.graph().nodes().back()},
                                   std::vector<float>{});
  }

  std::vector<RowRatio> measure(const SectionReference& truth, const Rows& rows,
                                const oracle::Rounding& rounding, bool is_final) {
    return truth.measure(rows, rounding, allowances[{truth.section(), rounding}], is_final);
  }

  ReferenceModel model;
  std::optional<SectionReference> logits;
  std::map<std::pair<Section, oracle::Rounding>, Allowance> allowances;
};

/// An engine's run of those sequences.
struct ComparedRun {
  const Trace& plain;    ///< With the values of the logits.
  const Trace& watched;  ///< With those of the layers, if the engine shows them.
  std::function<Trace(const Watch&)> again;
  int64_t first_checked = 0;  ///< Earlier tokens serve only as input.
  int32_t shifts = 0;
  bool follows_logits = true;  ///< Whether the reference can compute them from the tokens.
  ScriptEvent event;
  int64_t first_replayed = INT64_MAX;  ///< As in a SequenceTrace.
  bool only_head = false;
};

ReferenceFindings compare_run(Checker& checker, const Workload& workload, const Side& side,
                              SequenceReference& sequences, ComparedRun run,
                              const KnownPrecisions& known);

/// Whether the section that ends in `layer` is wrong, or without one, the logits are beyond the
/// envelope.
bool section_fails(Checker& checker, const Workload& workload, const Side& side,
                   SequenceReference& sequences, ComparedRun run, std::optional<int> layer,
                   const oracle::Rounding& rounding);

}  // namespace lockstep
