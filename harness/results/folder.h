// The files of a result folder.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "harness/results/result.h"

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

}  // namespace lockstep
