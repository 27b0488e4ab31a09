// What changed around the cases: the machine, the libraries, the driver.
#pragma once

#include "harness/history/changes.h"
#include "harness/history/pairing.h"

namespace lockstep {

/// Several, if its shards ran on unlike machines.
std::set<std::string> processors_of(const Report& report);

/// Of the library that a pair of results ran on; nothing for exact ones.
std::vector<EnvironmentChange> library_changes(const Report& before, const Report& after,
                                               const ResultPair& pair);

/// Each once.
std::vector<EnvironmentChange> environment_changes(const Report& before, const Report& after,
                                                   const std::vector<Lineup>& lineups);

}  // namespace lockstep
