// Lays a plan's values and scratch out in one arena for each device.
#pragma once

#include "engine/runtime/plan.h"

namespace lockstep {

/// Sets the offsets, the arena sizes and which steps run in place. With `reuse`, a result's memory
/// is free after its last reader. Inputs, state and the output keep theirs throughout.
void assign_memory(Plan& plan, bool reuse);

}  // namespace lockstep
