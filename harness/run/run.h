// A whole run: cases in, a report out.
#pragma once

#include <filesystem>
#include <functional>

#include "harness/run/golden/golden.h"
#include "harness/run/results/folder.h"
#include "harness/run/setups.h"

namespace lockstep {

struct RunOptions {
  std::string command = "run";
  RunContext context;
  std::vector<Setup> required;  ///< The machine must be able to run these.
  /// The folder that holds a case's goldens, if it is to be compared with any.
  std::function<std::optional<std::filesystem::path>(const Case&)> goldens;
  /// A command that runs a case under these setups alone.
  std::function<std::vector<std::string>(const Case&, const std::vector<std::string>& setups)>
      replay;
  std::optional<Shard> shard;  ///< Its index and count.
  bool strict = false;         ///< Whether a result that was skipped or not compared fails the run.
};

/// The cases that a run takes, and digests by which two runs can tell that they are parts of one.
class RunPlan {
 public:
  /// Reads the goldens too, so that a bad file is found before any work.
  RunPlan(const std::vector<Case>& cases, RunOptions options);

  /// With the shard filled in.
  const RunOptions& options() const { return options_; }
  /// Of this shard alone.
  const std::vector<Case>& cases() const { return cases_; }
  /// Null if the case is compared with none.
  const GoldenStore* goldens_of(const Case& test_case) const;
  std::vector<std::filesystem::path> golden_folders() const;

  /// Of the program, the flags, the cases and their files: all that a resumed run must share.
  const std::string& identity() const { return identity_; }

 private:
  std::optional<std::filesystem::path> golden_folder_of(const Case& test_case) const;
  void take_shard(const std::vector<Case>& cases, Shard& shard);

  RunOptions options_;
  std::vector<Case> cases_;
  std::map<std::filesystem::path, GoldenStore> stores_;
  std::string identity_;
};

/// About how long a case takes, in seconds on two cores. It follows from the case and the size of
/// its model alone, never from the machine, so that shards on unlike machines agree on who runs
/// what.
double cost_of(const Case& test_case);

/// Each finished case goes into the `journal`, and those that it has already are not run again.
Report run_plan(const RunPlan& plan, Journal* journal = nullptr);

inline Report run_cases(const std::vector<Case>& cases, const RunOptions& options) {
  return run_plan(RunPlan(cases, options));
}

}  // namespace lockstep
