// For work that runs kernels and libraries in this process: if one crashes, the user is told during
// which step, and the program exits as for a failed check.
#pragma once

#include <string>

namespace lockstep {

/// From now on a fatal signal prints "error: a kernel or library crashed while `step`".
void notice_crashes_while(const std::string& step);

}  // namespace lockstep
