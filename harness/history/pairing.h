// Pairs the results of two runs, which may have had other libraries, processors or core counts,
// and lists how their environments differ.
#pragma once

#include <map>
#include <vector>

#include "harness/history/changes.h"
#include "harness/run/results/result.h"

namespace lockstep {

struct ResultPair {
  const Result& before;
  const Result& after;
};

/// The results of one case in one family, named as the later run names it.
struct PairedCase {
  std::string case_name;
  std::string family;
  std::vector<const Result*> before;  ///< Those that ran.
  std::vector<const Result*> after;   ///< Those that ran.

  std::vector<ResultPair> pairs;
  std::vector<const Result*> lost;  ///< Of `before`, those without a partner.

  // Of the whole case, in the later run.
  std::vector<const Result*> skipped;
  bool case_ran = false;
};

/// Results pair by setup. What is left over then pairs without regard to the axes that follow the
/// machine, if there is only one candidate on each side. In the later run's order of cases.
std::vector<PairedCase> pair_runs(const Report& before, const Report& after);

/// Several, if its shards ran on unlike machines.
std::set<std::string> processors_of(const Report& report);

/// What changed in the library that a pair of results ran on; nothing for exact results.
std::vector<EnvironmentChange> library_changes(const Report& before, const Report& after,
                                               const ResultPair& pair);

/// What changed in the machine, the libraries and the driver, each change once.
std::vector<EnvironmentChange> environment_changes(const Report& before, const Report& after,
                                                   const std::vector<PairedCase>& paired_cases);

}  // namespace lockstep
