// The flags that choose cases, for `run` and `golden`.
#pragma once

#include "harness/cases/case.h"
#include "harness/cli/command.h"
#include "harness/run/run.h"

namespace lockstep::cli {

/// The suites, --filter, --case, --require, and the setup axes.
Flags case_flags();

/// The quick suite if none is named.
std::vector<Case> selected_cases(const Arguments& arguments);

/// With the registry, the required backends, and a `lockstep run` that replays a failure.
RunOptions case_options(const Arguments& arguments);

/// The words that name each setup for --setup.
std::vector<std::string> setup_words(const std::vector<std::string>& setups);

}  // namespace lockstep::cli
