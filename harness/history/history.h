// Nightly runs: their folder, their verdicts, and the explanations of their failures.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "harness/history/changes.h"
#include "harness/run/results/folder.h"
#include "harness/run/results/result.h"
#include "harness/support/text.h"

namespace lockstep {

class BackendRegistry;

/// A plain folder with a folder of results for each night. A night is put together in a hidden
/// folder and appears by one rename, so readers and other writers never see half of one.
class History {
 public:
  /// Makes the folder if it is missing.
  explicit History(std::filesystem::path folder);

  static bool is_at(const std::filesystem::path& folder);
  /// Refuses a folder for other output that is a history, or a night of one.
  static void check_outside(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }

  /// Their names, the oldest first.
  std::vector<std::string> nights() const;

  /// Writers take turns to add a night and to draw the pages.
  FileLock lock() const { return FileLock(folder_ / kLockName); }

  /// A hidden folder in which to put a night together, which no live run has. With `resume` it is
  /// one that a killed run of this identity left, if there is any.
  std::unique_ptr<Journal> claim(const std::string& identity, bool resume) const;

  /// The name that a night added now will have; it sorts after all others. Hold the lock.
  std::string next_name() const;

  /// Makes a claimed folder a night. Hold the lock.
  void add(Journal& claimed, const std::string& name) const;

  /// Removes all nights but the last `count` and those that are `needed`. Hold the lock.
  void prune(size_t count, const std::set<std::string>& needed) const;

 private:
  static constexpr const char* kLockName = ".lockstep-history";
  std::filesystem::path staging_folder() const { return folder_ / ".unfinished"; }
  void remove_abandoned() const;

  std::filesystem::path folder_;
};

/// Compares tonight's run with the night before, and with each last good night. A night that cannot
/// be read is ignored, with a note.
Changes compare_night(const History& history, const Report& tonight, const ChangeRules& rules);

/// Writes results.json and changes.json, and a junit.xml and a summary.md of both.
void write_night(const Report& tonight, const Changes& changes,
                 const std::filesystem::path& folder);

/// The changes, and then the run.
Page summarise_night(const Report& tonight, const Changes& changes);

struct ExplainFailuresOptions {
  const BackendRegistry* registry = nullptr;
  std::string program;
  int64_t timeout = 0;
  int64_t most = 0;  ///< New explanations; the failures beyond them get a note.
  /// An earlier run, whose explanation serves for a failure that has not changed since.
  std::optional<std::filesystem::path> earlier;
  bool keeps_weights = false;  ///< Whether a reproducer may hold those of a real model.
};

/// One explanation for each case and family that has failed and has none, in `folder`/explanations.
/// Its results then link to it. If an explanation fails, the report gets a note instead.
void explain_failures(Report& report, const std::filesystem::path& folder,
                      const ExplainFailuresOptions& settings);

}  // namespace lockstep
