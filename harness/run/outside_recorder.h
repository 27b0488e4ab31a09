// Runs some units of a workload in an outside engine.
#pragma once

#include "harness/outside/engine.h"
#include "harness/run/recorder.h"

namespace lockstep {

/// Replaces `recording`, which has layers only if it is `watched`. It then gives the operands of
/// the first and last outputs of the last evaluation, if they are `wanted`.
std::vector<Operands> record_outside(Engine& engine, int64_t batch, const Window& window,
                                     bool watched, bool wanted, Recording& recording);

}  // namespace lockstep
