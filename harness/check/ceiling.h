// For a model that we cannot run, so that two runs of it are all the evidence: how large a
// difference rounding can make, and how suddenly. docs/verdicts.md has the figures.
#pragma once

#include <optional>

#include "harness/check/known_precisions.h"
#include "harness/check/violation.h"
#include "harness/engines/workload.h"
#include "harness/trace/comparator.h"

namespace lockstep {

struct Ceiling {
  double leap;      ///< The relative difference that one layer may add to inputs that agree.
  double relative;  ///< Of all the logits. One token's may be three times as large.
  double kl;        ///< The mean KL divergence.
  std::string_view precision;
  bool has_experts = false;  ///< Then a near tie may make any one token differ by any amount.

  /// Where the matmuls' precision is not known, that which is usual for the model's weights.
  static Ceiling of(const KnownPrecisions& known, SharedModel& model);
};

/// The first node whose output differs far more than anything before it, among those with values.
std::optional<Violation> find_leap(const TraceComparator& comparator, const Ceiling& ceiling);

/// A leap, or else logits that differ by more than the ceiling.
std::optional<Violation> check_ceiling(const TraceComparator& comparator, const Ceiling& ceiling);

/// For an engine whose bits change when its nodes are watched, as when that turns fusion off.
std::optional<Violation> check_watched_run(const Trace& plain, const Trace& watched,
                                           const Ceiling& ceiling, ThreadPool& pool);

/// Logits that are the same for every token tell nothing, and so must not pass for agreement.
std::optional<Violation> find_constant_logits(const Trace& trace);

}  // namespace lockstep
