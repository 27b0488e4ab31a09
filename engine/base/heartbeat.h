// How a parent process tells a slow child from one that hangs.
#pragma once

#include <cstdint>

namespace lockstep {

/// Says that a step of the work is done. It is cheap enough to call for every kernel.
void heartbeat();

/// The beats so far, of this process and of all that it forks after the first call.
uint64_t heartbeats();

}  // namespace lockstep
