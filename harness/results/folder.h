// The files of a result folder.
#pragma once

#include <filesystem>

#include "harness/results/result.h"

namespace lockstep {

/// Writes results.json, junit.xml and summary.md, and removes an index.html that they outdate.
void write_results(const Report& report, const std::filesystem::path& folder);

/// Has the Python package draw index.html from results.json. Throws Unavailable if it cannot run.
void draw_report(const std::filesystem::path& folder);

}  // namespace lockstep
