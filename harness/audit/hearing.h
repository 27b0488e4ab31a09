// Judges some tokens on both sides, and finds an explanation's fault, sources and verdict.
#pragma once

#include "harness/audit/contrast.h"

namespace lockstep {

/// `plain` compares the logits with nothing watching, and `traced` whatever nodes there are.
/// `result` has its OutsideReport.
void hear(Performer& performer, const Both<Part>& parts, const Contrast& plain,
          const Contrast& traced, Explanation& result);

}  // namespace lockstep
