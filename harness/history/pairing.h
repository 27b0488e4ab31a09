// Lines up the results of two runs, which may have had other libraries, processors or core counts.
#pragma once

#include <map>
#include <vector>

#include "harness/results/result.h"

namespace lockstep {

struct ResultPair {
  const Result& before;
  const Result& after;
};

/// The results of one case in one family, named as the later run names it.
struct Lineup {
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
std::vector<Lineup> line_up(const Report& before, const Report& after);

}  // namespace lockstep
