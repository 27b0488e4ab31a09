// The flags that choose cases, for `run`, `nightly` and `golden`.
#pragma once

#include "harness/cases/case.h"
#include "harness/cli/command.h"
#include "harness/run/run.h"

namespace lockstep::cli {

/// The suites, --filter, --case, --require, --timeout, and the setup axes.
Flags case_flags(const std::string& usual_suite);
Flag every_core_flag();

Flag timeout_flag();
/// The seconds of --timeout.
int64_t patience(const Arguments& arguments);

/// Those of `usual_suite` if none is named; with `every_core`, under each core type of OpenBLAS
/// too.
std::vector<Case> selected_cases(const Arguments& arguments, const std::string& usual_suite,
                                 bool every_core);

/// With the registry, the required backends, and a `lockstep run` that replays a failure.
RunOptions case_options(const Arguments& arguments);

/// The words that name each setup for --setup.
std::vector<std::string> setup_words(const std::vector<std::string>& setups);

}  // namespace lockstep::cli
