// Why two setups differ. docs/explain.md goes through the steps.
#pragma once

#include "harness/engines/engines.h"
#include "harness/engines/workload.h"
#include "harness/explain/explanation.h"
#include "harness/run/cases/case.h"
#include "harness/run/results/result.h"

namespace lockstep {

/// With this many runs, a race that hits 5% of runs is missed 0.6% of the time.
inline constexpr int64_t kEnoughRepeats = 100;

struct ExplainOptions {
  const BackendRegistry* registry = nullptr;
  std::string forced_kernel;
  /// Whole runs of each side. Absent: fewer the more work a run is, and up to kEnoughRepeats.
  std::optional<int64_t> repeats;
  bool every_node = false;  ///< Whether the oracle checks every value, and not a sample.
  /// In a scenario: whether it checks every value of each evaluation that it checks at all.
  bool whole_evaluations = false;
  bool needs_two_setups = false;  ///< Whether setups that come to the same are bad input.
  int64_t timeout = 0;            ///< Seconds that a child process may take to answer. Zero: any.
  /// Where the reproducer goes. Absent: none is made.
  std::optional<std::filesystem::path> folder;
  std::string program = "lockstep";  ///< For the commands that are proposed.
  std::function<void(double share, const std::string& step)> on_progress;

  EngineOptions engine_options() const { return {registry, forced_kernel, timeout, true}; }
};

/// Both sides run one workload; or in a scenario, A the plain script and B the test one.
/// `engines` is made from `options.engine_options()`. Throws Unavailable if the machine lacks a
/// setup.
Explanation explain(const Both<Workload>& workloads, const Both<Setup>& setups, Engines& engines,
                    const ExplainOptions& options);

/// A case as something to explain.
struct ExplainRequest {
  Case test_case;
  int64_t seed = 0;
  std::string forced_kernel;
  Both<Setup> setups;
  std::vector<std::string> notes;
  /// Of a recorded result that has moved since its baseline.
  std::optional<std::pair<Verdict, std::string>> moved;
  std::optional<int64_t> chunk;  ///< In which it failed.
};

/// `source` is a folder of results, a case file or a suite. `name` may be empty if there is one
/// case, or one that failed. From results, side B is the one that failed or drifted most, and side
/// A what it was held against; from a file they are the case's first and last setups.
ExplainRequest find_request(const std::string& source, const std::string& name,
                            const BackendRegistry& registry);

/// The same for a case that the report has, and if `family` is given for a result of that family.
ExplainRequest request_about(const Report& report, const std::string& name,
                             const std::optional<std::string>& family);

/// Of a text in many chunks, it explains the first in which the logits differ.
Explanation explain_case(const ExplainRequest& request, ExplainOptions options);

/// The files in a folder that have the names of a reproducer's.
std::vector<std::filesystem::path> reproducer_files(const std::filesystem::path& folder);

}  // namespace lockstep
