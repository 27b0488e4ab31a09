// A few figures for each family, which stand early in results.json so that a trend over many nights
// need not read their results.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/results/result.h"

namespace lockstep {

struct FamilyOverview {
  std::string backend;
  std::optional<Promise> promise;  ///< Absent if nothing ran.
  int64_t passed = 0;
  int64_t failed = 0;
  int64_t skipped = 0;
  int64_t cases = 0;
  int64_t drifting = 0;  ///< Cases.
  // The largest of each.
  std::optional<double> op_drift;
  std::optional<double> model_drift;
  std::optional<double> kl;
  std::optional<double> bound;  ///< In a bounded family, of its bounded results.
  std::vector<std::string> environments;
};

std::map<std::string, FamilyOverview> overview_of(const Report& report);

}  // namespace lockstep
