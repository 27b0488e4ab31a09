// Sorts the differences between two runs into kinds, from their results alone.
#pragma once

#include "harness/history/changes.h"

namespace lockstep {

/// Without an earlier run, `before` is empty, and every failure is new. The names and the command
/// are left to the caller. A failure that `before` had too is no regression.
Changes compare_runs(const Report& before, const Report& after, const ChangeRules& rules);

/// By kind, regressions first; and otherwise as they are.
void sort_changes(std::vector<Change>& changes);

}  // namespace lockstep
