// A history is a plain folder with a folder of results for each night. A night is put together out
// of sight and appears whole, by one rename, so readers and other writers never see half of one.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <vector>

#include "harness/results/journal.h"

namespace lockstep {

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
  std::filesystem::path workshop() const { return folder_ / ".unfinished"; }
  void remove_forgotten() const;

  std::filesystem::path folder_;
};

}  // namespace lockstep
