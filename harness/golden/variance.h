// Known variances: failures of a bounded backend that someone has accepted, with a reason, at the
// size that they had then.
#pragma once

#include <span>

#include "harness/golden/store.h"

namespace lockstep {

/// If the store has a variance for the result's case and family, marks the result, excuses the
/// checks that it names, and adds the check `variance`: no figure has grown past `growth_limit`.
void apply_variance(const GoldenStore& store, double growth_limit, Result& result);

/// Whether a variance could cover all that failed: limits, a finite excess over the bound, or runs
/// that do not repeat. Nothing excuses an exact backend, a crash or a stray write.
bool is_excusable(const Result& result);

/// The variance that covers these results, which are those of one case and family.
Variance variance_of(std::span<const Result> results, const VarianceNote& note);

}  // namespace lockstep
