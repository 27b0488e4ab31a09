// A trace of a whole run in an outside engine.
#pragma once

#include <functional>

#include "harness/outside/engine.h"

namespace lockstep {

/// Nodes that some evaluation lacks are left out. `schedule` is one sequence, with logits for
/// every token.
Trace record_outside_trace(Engine& engine, const std::vector<BatchToken>& schedule, int64_t batch,
                           const std::function<bool(const TracedNode&)>& kept);

}  // namespace lockstep
