// The backends that Lockstep ships.
#pragma once

#include "engine/runtime/backend.h"

namespace lockstep {

BackendRegistry standard_backends();

}  // namespace lockstep
