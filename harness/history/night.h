// A night's verdict: its run against the night before, and against those that it is held to.
#pragma once

#include "harness/history/changes.h"
#include "harness/history/history.h"
#include "harness/support/page.h"

namespace lockstep {

/// A night that cannot be read is passed over, with a note.
Changes judge_night(const History& history, const Report& tonight, const ChangeRules& rules);

/// Writes results.json and changes.json, and a junit.xml and a summary.md of both.
void write_night(const Report& tonight, const Changes& changes,
                 const std::filesystem::path& folder);

/// The changes, and then the run.
Page summarise_night(const Report& tonight, const Changes& changes);

}  // namespace lockstep
