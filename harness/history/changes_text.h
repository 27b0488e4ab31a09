// Changes in words: what the terminal shows, and summary.md.
#pragma once

#include "harness/history/changes.h"
#include "harness/support/page.h"

namespace lockstep {

/// "FAILED: 2 new failures, drift grew in 1, environment changed".
std::string verdict_line(const Changes& changes);

/// Everything below the verdict. Long lists are cut short.
Page summarise(const Changes& changes);

/// "drift grew in matmul/f32 on blas: drift grew from ...".
std::string one_line(const Change& change);

}  // namespace lockstep
