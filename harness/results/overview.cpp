#include "harness/results/overview.h"

#include <algorithm>
#include <set>

#include "engine/base/strings.h"
#include "harness/results/levels.h"
#include "harness/results/summary.h"

namespace lockstep {
namespace {

void raise(std::optional<double>& largest, double value) {
  largest = std::max(largest.value_or(0), value);
}

void add_measurements(const Report& report, const Family& family, FamilyOverview& overview) {
  const bool exact = family.exact();
  std::set<std::string> cases;
  std::set<std::string> drifting;
  std::set<std::string> environments;
  for (const auto& [result, measured] : family.members) {
    cases.insert(result.case_name);
    if (measured.drift.difference.differing > 0) {
      drifting.insert(result.case_name);
    }
    const Levels levels = levels_of(measured);
    raise(measured.drift.effect || measured.gradients ? overview.model_drift : overview.op_drift,
          levels.at("drift"));
    if (levels.contains("kl")) {
      raise(overview.kl, levels.at("kl"));
    }
    if (const std::optional<Judgement>& bound = measured.bound;
        bound && measured.exact() == exact) {
      raise(overview.bound, bound->worst);
    }
    if (const std::optional<std::string>& environment = measured.environment) {
      environments.insert(*environment);
    }
  }
  // An exact result names no environment, but its GPU has one.
  for (const auto& [key, facts] : report.libraries) {
    if (exact && !facts.contains("library") && backend_of_environment(key) == overview.backend) {
      environments.insert(key);
    }
  }
  overview.promise = exact ? Promise::kExact : Promise::kBounded;
  overview.cases = std::ssize(cases);
  overview.drifting = std::ssize(drifting);
  overview.environments.assign(environments.begin(), environments.end());
}

}  // namespace

std::map<std::string, FamilyOverview> overview_of(const Report& report) {
  std::map<std::string, FamilyOverview> overviews;
  for (const Result& result : report.results) {
    FamilyOverview& overview = overviews[result.family];
    overview.backend = split(result.family, ',').front();
    overview.passed += result.status == Status::kPassed ? 1 : 0;
    overview.failed += result.status == Status::kFailed ? 1 : 0;
    overview.skipped += result.status == Status::kSkipped ? 1 : 0;
  }
  for (const Family& family : families_of(report)) {
    add_measurements(report, family, overviews.at(family.name));
  }
  return overviews;
}

}  // namespace lockstep
