// A folder of results: its files, the journal of an unfinished run, and merging shards.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/run/results/result.h"
#include "harness/support/files.h"

namespace lockstep {

/// Refuses a folder in which a file of one of these names is someone else's.
void check_replaceable(const std::filesystem::path& folder, const std::vector<std::string>& names);

/// If the folder holds results that are about to be replaced, removes their pages and their
/// verdict.
void remove_outdated(const std::filesystem::path& folder);

/// Writes results.json, junit.xml and summary.md, and removes what they outdate.
void write_results(const Report& report, const std::filesystem::path& folder);

/// Reads a folder's results.json, which may be named itself. Refuses a run that has not finished.
Report read_finished(const std::filesystem::path& folder);

/// Copies the files of a folder over those of the same names. Each appears whole.
void copy_files(const std::filesystem::path& from, const std::filesystem::path& to);

/// Copies those explanations that the report's results point to, and that `from` has.
void copy_explanations(const Report& report, const std::filesystem::path& from,
                       const std::filesystem::path& to);

/// Has the Python package draw the pages of `folders`, as `lockstep report` does. Throws
/// Unavailable if it cannot run.
void draw_report(const std::vector<std::filesystem::path>& folders,
                 const std::optional<std::filesystem::path>& out = {});

/// The cases that a run has finished, kept on disk so that a killed run can go on. A folder that
/// has a journal is unfinished.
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
  /// Removes the file if this object made it, and it holds no case.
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

  /// The entry is on the disk when this returns.
  void append(const Entry& entry);

  /// Call this once the results are written.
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

/// Joins the shards of a run into the report that the whole run would have given. Throws an
/// InputError unless the folders hold each shard of one run exactly once.
Report merge_shards(const std::vector<std::filesystem::path>& folders);

}  // namespace lockstep
