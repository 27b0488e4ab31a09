// How `run`, `sweep` and `explain` end.
#pragma once

#include "harness/cli/command.h"
#include "harness/results/result.h"

namespace lockstep::cli {

/// --out and --json.
Flags publish_flags();

/// Makes the folder of --out, so that a bad one is found before the work and not after it.
void prepare_output(const Arguments& arguments);

/// Prints the report, and writes its files if there is an --out.
Exit publish(const Arguments& arguments, const Report& report);

/// Draws the page of --out from the files there, and says where it is. Returns `status`.
Exit publish_page(const Arguments& arguments, Exit status);

}  // namespace lockstep::cli
