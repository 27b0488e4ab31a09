// A whole run: cases in, a report out.
#pragma once

#include <filesystem>
#include <functional>

#include "harness/run/trials.h"

namespace lockstep {

struct RunOptions {
  std::string command = "run";
  RunContext context;
  std::vector<Setup> required;  ///< That the machine must be able to run.
  /// The folder that holds a case's goldens, if it is to be compared with any.
  std::function<std::optional<std::filesystem::path>(const Case&)> goldens;
  /// A command that runs a case under these setups alone.
  std::function<std::string(const Case&, const std::vector<std::string>& setups)> replay;
};

Report run_cases(const std::vector<Case>& cases, const RunOptions& options);

}  // namespace lockstep
