// Runs `explain` on the failures of a run, each in a process of its own.
#pragma once

#include <filesystem>
#include <optional>

#include "harness/results/result.h"

namespace lockstep {

class BackendRegistry;

struct FailureExplaining {
  const BackendRegistry* registry = nullptr;
  std::string program;
  int64_t patience = 0;
  int64_t most = 0;  ///< New explanations; the failures beyond them get a note.
  /// An earlier run, whose explanation serves for a failure that has not changed since.
  std::optional<std::filesystem::path> earlier;
};

/// One explanation for each case and family that has failed and has none, in `folder`/explanations.
/// Its results then link to it. An explanation that cannot be had leaves a note, and stops nothing.
void explain_failures(Report& report, const std::filesystem::path& folder,
                      const FailureExplaining& how);

}  // namespace lockstep
