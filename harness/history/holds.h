// A regression must not become normal by lasting, nor slip through while its case does not run. So
// a case and family that has gone wrong, or could not be compared, is held to the last night on
// which it was right, until a comparison with that night clears it.
#pragma once

#include "harness/history/changes.h"

namespace lockstep {

/// After this many nights on which it could neither be cleared nor was wrong, a hold lapses.
inline constexpr int64_t kMostIdleNights = 30;

/// Tonight's run against one earlier night.
struct Retrospect {
  std::string night;
  Changes changes;
};

/// `verdict` is tonight's run against the night `last`, which had these `holds`. Judges what is
/// held against `held_to` instead, which are the nights that the holds name, the oldest last. Then
/// gives the verdict tonight's holds.
void apply_holds(const std::vector<Hold>& holds, const std::vector<Retrospect>& held_to,
                 const std::string& last, Changes& verdict);

}  // namespace lockstep
