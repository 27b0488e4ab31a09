// The floating-point mode that every result assumes.
#pragma once

namespace lockstep {

/// Round to nearest even and keep subnormals, on this thread. Call it before computing: loading a
/// library that was built with fast math switches on flush-to-zero.
void set_float_mode();

}  // namespace lockstep
