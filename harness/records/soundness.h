// Kernels trust their indices, which a session or a record makes. Those from a file are checked.
#pragma once

#include "harness/records/record.h"

namespace lockstep {

/// Throws an InputError if the op refuses the operands, or if running it could leave their memory.
void check_sound(const Problem& problem);

}  // namespace lockstep
