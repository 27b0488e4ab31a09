#include "harness/run/window_checks.h"

#include <algorithm>

#include "harness/check/cache_check.h"

namespace lockstep {
namespace {

/// Of the window that has just been compared: the most that a row differs, and that the median row
/// of a node does.
DifferenceSizes sizes_of(std::initializer_list<const std::optional<Drift>*> differences) {
  DifferenceSizes sizes;
  for (const std::optional<Drift>* difference : differences) {
    for (const NodeDifference& node :
         *difference ? (*difference)->comparator.nodes() : std::vector<NodeDifference>{}) {
      const std::vector<double> rows = node.relative_by_row();
      sizes = {std::max(sizes.peak, rows.empty() ? 0 : std::ranges::max(rows)),
               std::max(sizes.median, quantile(rows, 0.5))};
    }
  }
  return sizes;
}

Ceiling ceiling_of(const SetupRun& a, const SetupRun& b) {
  return Ceiling::of(coarser_of(a.tally->precisions(), b.tally->precisions()), *a.workload.model);
}

void report_unfitting(std::span<const CheckedToken> tokens, std::span<const CheckedToken> others,
                      const SetupRun& run) {
  if (const std::optional<Violation> violation = find_unfitting(tokens, others)) {
    run.tally->add_violation(*violation, run.workload);
  }
}

bool has_one_engine(const SetupRun& a, const SetupRun& b) {
  return a.side.setup.engine() == b.side.setup.engine();
}

}  // namespace

void WindowChecks::check_against_reference(const SetupRun& run, const SetupRun& smallest_batch) {
  KnownPrecisions known = run.tally->precisions();
  if (const std::optional<ReferenceFindings>& smaller = smallest_batch.tally->reference;
      smaller && &smallest_batch != &run) {
    known = after_smaller_batch(known, smaller->rounding, *workload_.model);
  }
  const bool is_watched = run.trace.nodes.size() > 1 || !run.side.can(Capability::kNodes);
  const Trace* watched = run.watched ? &*run.watched : is_watched ? &run.trace : nullptr;
  run.tally->add_reference(reference_.check_text(run.side, known, {&run.trace, watched}),
                           workload_);
}

void WindowChecks::check_difference(const SetupRun& run, const TraceComparator& difference,
                                    const SetupRun& other) {
  if (const std::optional<Violation> violation =
          check_ceiling(difference, ceiling_of(run, other))) {
    run.tally->add_violation(*violation, workload_);
  }
  run.tally->check(CheckKind::kCeiling, "");
}

/// Perplexity scores only half of the tokens, and not the last.
void WindowChecks::check_unscored_tokens(const SetupRun& run, const SetupRun& other,
                                         bool is_reference) {
  const std::optional<Workload> whole = with_every_output(workload_);
  if (!whole) {
    return;
  }
  const auto logits_of = [&](const SetupRun& one) {
    return record(*whole, one.side, {{.values = true}}).trace;
  };
  Trace own = logits_of(run);
  run.tally->count_not_finite(own);
  if (&other != &run) {
    if (!every_output_.contains(other.tally)) {
      every_output_[other.tally] = logits_of(other);
    }
    TraceComparator comparator(&checker_.pool());
    comparator.against(every_output_.at(other.tally)).add(own);
    check_difference(run, comparator, other);
  }
  if (is_reference) {
    every_output_[run.tally] = std::move(own);
  }
}

/// In both runs, so that each sample has the values that differ most.
void WindowChecks::check_nodes_at(std::span<const Both<TraceRow>> suspects, const SetupRun& run,
                                  const SetupRun& other) {
  if (!run.side.can(Capability::kOperands) || !has_one_engine(run, other)) {
    return;
  }
  RunChecker of_other(checker_, other.side, {tokens_of(suspects, 0), {}, every_node_});
  of_other.run(other.workload, {});
  // A scenario has both runs in each of its results.
  const SetupRun& owner = workload_.is_scenario() ? run : other;
  owner.tally->add_findings(of_other.findings(), workload_);
  const std::vector<CheckedToken> others = std::move(of_other).take_tokens();

  RunChecker checks(
      checker_, run.side,
      {.tokens = tokens_of(suspects, 1),
       .every_value = every_node_,
       .compares_cells = workload_.is_scenario() ? layers_with_equal_cells(*workload_.model) : 0},
      others);
  checks.run(workload_, {});
  run.tally->add_findings(checks.findings(), workload_);
  const std::vector<CheckedToken> tokens = std::move(checks).take_tokens();
  report_unfitting(tokens, others, run);
  report_unfitting(others, tokens, owner);
}

/// A window that is not always checked is due if it differs twice as much as any that was.
void WindowChecks::check_text(const SetupRun& run, const SetupRun& drift, const SetupRun* gap) {
  Tally& tally = *run.tally;
  const DifferenceSizes sizes = sizes_of({&tally.drift, &tally.gap});
  const DifferenceSizes errors = sizes_of({&tally.accuracy});
  const bool is_due = is_always_checked_ || every_node_ || sizes.doubles(tally.checked) ||
                      errors.doubles(tally.checked_errors);
  if (is_due) {
    tally.checked.raise_to(sizes);
    tally.checked_errors.raise_to(errors);
  }
  const SetupRun& other = gap != nullptr ? *gap : drift;
  if (has_one_engine(run, other)) {
    report_unfitting(run.tokens, other.tokens, run);
    report_unfitting(other.tokens, run.tokens, other);
  }
  if (workload_.model->is_readable()) {
    if (is_due && !is_always_checked_ && !every_node_) {
      check_against_reference(other, other);
    }
    if (is_due) {
      check_against_reference(run, drift);
    }
    return;
  }
  if (const std::optional<Violation> constant = find_constant_logits(run.trace)) {
    tally.add_violation(*constant, workload_);
  }
  const std::optional<Drift>& difference = gap != nullptr ? tally.gap : tally.drift;
  if (&other != &run && difference) {
    if (is_due && difference->comparator.first()) {
      check_nodes_at(difference->comparator.suspects(), run, other);
    }
    check_difference(run, difference->comparator, other);
  }
  if (const std::optional<Violation> violation =
          run.watched
              ? check_watched_run(run.trace, *run.watched, ceiling_of(run, run), checker_.pool())
              : std::nullopt) {
    tally.add_violation(*violation, workload_);
  }
  if (is_due) {
    check_unscored_tokens(run, other, &run == &drift);
  }
}

void WindowChecks::check_plain_run(const SetupRun& plain, const SetupRun* gap) {
  if (gap != nullptr && plain.tally->gap && !workload_.model->is_readable()) {
    check_difference(plain, plain.tally->gap->comparator, *gap);
  }
}

/// The reference gets the last sequence of the plain run, and those of the test run in which the
/// drift appears, leaps and peaks.
void WindowChecks::check_scenario(const Side& side, Tally& tally, const SetupRun& plain) {
  if (!tally.drift) {
    return;
  }
  const SetupRun run{side, &tally, workload_};
  const TraceComparator& drift = tally.drift->comparator;
  if (!side.can(Capability::kTransparent)) {
    check_nodes_at(drift.suspects(), run, plain);
  }
  if (!workload_.model->is_readable()) {
    if (const std::optional<Violation> constant = find_constant_logits(plain.trace)) {
      tally.add_violation(*constant, workload_);
    }
    check_difference(run, drift, run);
    return;
  }
  const auto [entry, added] = plain_findings_.try_emplace(plain.side.setup.family());
  if (added) {
    entry->second =
        ReferenceChecker(checker_, plain.workload)
            .check_sequences(plain.side, tally.precisions(), {plain.trace.tokens.back()});
  }
  tally.add_reference(entry->second, workload_);
  if (drift.first()) {
    const KnownPrecisions known =
        after_smaller_batch(tally.precisions(), entry->second.rounding, *workload_.model);
    tally.add_reference(reference_.check_sequences(side, known, tokens_of(drift.suspects(), 1)),
                        workload_);
  }
  if (tally.reference && tally.reference->is_partial) {
    check_difference(run, drift, run);
  }
}

void add_rounding_figures(const Tally& tally, SharedModel& model, Measurements& measured) {
  constexpr double kEnvelopesOfMovement = 4;
  const std::optional<ReferenceFindings>& reference = tally.reference;
  if (reference && (reference->layer_ratio || reference->logits_ratio)) {
    measured.reference = {std::string(name_of(reference->rounding.coarsest())), reference->layers,
                          reference->layer_ratio, reference->logits_ratio, reference->error};
  }
  if (tally.exact && tally.engine.capabilities.contains(Capability::kReferenceBits)) {
    return;
  }
  const std::optional<double> envelope = reference ? reference->envelope : std::nullopt;
  // Without an imitation, what float32 arithmetic on such a cache gives.
  measured.envelope = envelope.value_or(model.name().kv_type == DType::kF16 ? 0x1p-11 : 0x1p-18);
  if (measured.gradients) {
    return;
  }
  const double rounding = envelope ? kEnvelopesOfMovement * *envelope
                                   : Ceiling::of(tally.precisions(), model).relative / 2;
  measured.fingerprint = {
      tally.sketch.values(), std::max(rounding, 2 * measured.drift.difference.relative),
      measured.perplexity ? std::optional(measured.perplexity->value) : std::nullopt,
      measured.reference && reference && reference->violations.empty()
          ? std::optional(measured.reference->precision)
          : std::nullopt,
      measured.perplexity ? std::optional(measured.perplexity->predictions) : std::nullopt};
}

}  // namespace lockstep
