// How the commands that write a folder end.
#pragma once

#include "harness/cli/command.h"
#include "harness/results/journal.h"
#include "harness/results/result.h"

namespace lockstep::cli {

/// --out and --json.
Flags publish_flags();

/// Makes the folder of --out, so that a bad one is found before the work and not after it.
void prepare_output(const Arguments& arguments);

/// Prints the report, and writes its files if there is an --out. That ends the `journal`.
Exit publish(const Arguments& arguments, const Report& report, Journal* journal = nullptr);

/// Draws the pages of `folder` from the files there, and says where to start: there, or in `start`.
/// Returns `status`.
Exit publish_page(const Arguments& arguments, const std::filesystem::path& folder, Exit status,
                  const std::optional<std::filesystem::path>& start = {});

}  // namespace lockstep::cli
