// The flags that say what counts as a regression, for `nightly` and `diff`.
#pragma once

#include "harness/cli/command.h"
#include "harness/history/changes.h"

namespace lockstep::cli {

/// --max-growth and --allow.
Flags change_flags();

ChangeRules change_rules(const Arguments& arguments);

}  // namespace lockstep::cli
