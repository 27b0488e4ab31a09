// Which rounding an engine is allowed: what it declares, what its nodes have shown, and else the
// finest that explains most of its run.
#pragma once

#include "harness/engines/run.h"
#include "reference/oracle/imitation.h"

namespace lockstep {

class SharedModel;

/// The coarser of what a side declares and what the checks of its nodes have found.
KnownPrecisions known_precisions(const KnownPrecisions& declared, const KnownPrecisions& found);

/// What either of two sides may do.
KnownPrecisions coarser_of(const KnownPrecisions& a, const KnownPrecisions& b);

/// For an engine that had this rounding at a smaller batch. If it ran F32 or F16 weights in F16 or
/// better there, an error of the size of BF16's is no rounding of its own.
KnownPrecisions after_smaller_batch(KnownPrecisions known, const oracle::Rounding& smaller,
                                    SharedModel& model);

/// What an engine may do in the kinds of op of which nothing is known, the finest first. `watched`
/// shows the format of its layers' outputs, if it has any.
std::vector<oracle::Rounding> possible_roundings(const KnownPrecisions& known, SharedModel& model,
                                                 const Trace& watched, int32_t shifts);

/// The ratio that this share of the tokens stays below, if that rounding is imitated.
using RatioLevel = std::function<double(const oracle::Rounding& rounding, double share)>;

/// The first of the `possible` that explains the median token.
oracle::Rounding finest_fitting(std::span<const oracle::Rounding> possible,
                                const RatioLevel& level);

}  // namespace lockstep
