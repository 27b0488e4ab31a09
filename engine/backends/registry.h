// The backends that Lockstep ships.
#pragma once

#include "engine/runtime/backend.h"

namespace lockstep {

BackendRegistry standard_backends();

/// The device that holds every graph's inputs and outputs, whichever backends run it.
Device& host_device();

}  // namespace lockstep
