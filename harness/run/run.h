// A whole run: cases in, a report out.
#pragma once

#include "harness/run/plan.h"

namespace lockstep {

class Journal;

/// Each finished case goes into the `journal`, and those that it has already are not run again.
Report run_plan(const RunPlan& plan, Journal* journal = nullptr);

inline Report run_cases(const std::vector<Case>& cases, const RunOptions& options) {
  return run_plan(RunPlan(cases, options));
}

}  // namespace lockstep
