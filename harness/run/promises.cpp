#include "harness/run/promises.h"

#include <fmt/core.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

std::string inexactness(const Measurements& measured, const Setup& reference) {
  const bool drifts = measured.drift.difference.differing > 0;
  const Comparison& comparison = drifts || !measured.gap ? measured.drift : *measured.gap;
  const Difference& difference = comparison.difference;
  if (!difference.first) {
    return fmt::format("the bits are not those of {}", reference.to_string());
  }
  return fmt::format(
      "{} of {} values differ from {}, by up to {} ulps; value {} is {:.9g}, not {:.9g}",
      with_commas(difference.differing), with_commas(difference.values), comparison.against,
      with_commas(difference.max_ulps), difference.first->index, difference.first->value,
      difference.first->reference);
}

/// Even a library gets the same calls whatever the plan's switches, and so must give the same bits.
void check_plans(std::vector<Result>& results) {
  std::map<std::string, std::pair<Setup, std::string>> firsts;
  for (Result& result : results) {
    const std::optional<Measurements>& measured = result.measured;
    if (!measured || measured->exact() || result.setup.is_outside()) {
      continue;
    }
    const std::string key = result.setup.without_schedule().to_string();
    const auto [first, added] = firsts.try_emplace(key, result.setup, measured->digest);
    if (const auto& [setup, digest] = first->second; !added) {
      result.check(CheckKind::kPlan, digest == measured->digest
                                         ? ""
                                         : "the bits are not those of " + setup.to_string());
    }
  }
}

}  // namespace

void check_promises(std::vector<Result>& results) {
  std::map<std::string, std::pair<Setup, const Measurements*>> firsts;  // By program.
  for (Result& result : results) {
    if (!result.measured || !result.measured->exact()) {
      continue;
    }
    const Measurements& measured = *result.measured;
    const auto [entry, added] = firsts.try_emplace(result.setup.program(), result.setup, &measured);
    if (const auto& [setup, first] = entry->second; !added) {
      const bool same =
          measured.digest == first->digest && measured.layer_digests == first->layer_digests;
      result.check(CheckKind::kExact, same ? "" : inexactness(measured, setup));
    }
  }
  check_plans(results);
}

}  // namespace lockstep
