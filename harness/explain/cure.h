// Moves the sources of a difference to exact kernels, runs both sides again, and counts the cost.
#pragma once

#include <optional>

#include "harness/explain/explanation.h"
#include "harness/explain/survey.h"

namespace lockstep {

/// Tries each side's own exact backend first, and then every exact one for both. Gives the trial
/// that worked, or else the first; nothing if no rule would move anything.
std::optional<CureTrial> try_cure(Inquiry& inquiry, const Both<Side>& sides, const Survey& survey,
                                  const Both<double>& seconds);

}  // namespace lockstep
