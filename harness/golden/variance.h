// Known variances: failures of a bounded backend that someone has accepted, with a reason, at the
// size that they had then.
#pragma once

#include <span>

#include "harness/golden/store.h"

namespace lockstep {

/// The family under which a variance is stored. A library goes by its file's name, so that it does
/// not matter where the command runs.
std::string variance_family(const Setup& setup);

/// If the store has a variance for the result's case and family, marks the result, excuses the
/// checks that it names, and adds the check `variance`: no figure has grown past `growth_limit`.
/// A forced core type that has none of its own takes its library's, as far as that can apply to it.
void apply_variance(const GoldenStore& store, double growth_limit, Result& result);

/// Whether a variance could cover all that failed: `limit`, a finite excess over the `bound`, or
/// runs that do not `repeat`. Nothing excuses an exact backend, a crash or a stray write.
bool is_excusable(const Result& result);

/// The variance that covers these results, which are those of one case and family with these
/// `limits`.
Variance variance_of(std::span<const Result> results, const Levels& limits,
                     const VarianceNote& note);

/// Keeps what an earlier variance excused and `variance` does not, with its reason.
void keep_earlier(Variance& variance, const Variance& earlier);

}  // namespace lockstep
