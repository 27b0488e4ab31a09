// The cases that a run has finished, kept on disk so that a killed run can go on. A folder that has
// a journal is unfinished.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/results/result.h"
#include "harness/support/file_lock.h"

namespace lockstep {

class Journal {
 public:
  static constexpr const char* kFileName = "journal.jsonl";

  struct Entry {
    double seconds = 0;
    Outcome outcome;  ///< Before any golden was compared.
  };

  /// Makes the folder, and claims it for the run that `identity` names. With `resume` it reads what
  /// that run left there. Throws an InputError if another run is writing there, or has left what is
  /// to be resumed.
  Journal(const std::filesystem::path& folder, const std::string& identity, bool resume);
  /// One that it made, and that holds no case, is removed.
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  /// Leaves an empty journal in a folder that has results and none.
  static void mark_unfinished(const std::filesystem::path& folder);

  /// Whether a live run holds the folder.
  static bool is_claimed(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }

  /// The run's first cases, in order.
  std::vector<Entry> take_resumed() { return std::move(resumed_); }

  /// Forgets all cases.
  void restart();

  /// It is on the disk when this returns.
  void append(const Entry& entry);

  /// Once the results are written.
  void remove();

 private:
  /// Returns the bytes that are whole.
  size_t read();
  void write_through(const std::string& line) const;

  std::filesystem::path folder_;
  std::filesystem::path file_;
  bool found_;  ///< Whether the file was there before.
  FileLock lock_;
  std::string header_;
  std::vector<Entry> resumed_;
  int64_t entries_ = 0;
  bool removed_ = false;
};

}  // namespace lockstep
