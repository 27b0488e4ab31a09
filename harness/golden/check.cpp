#include "harness/golden/check.h"

#include <algorithm>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/measure/fingerprint.h"

namespace lockstep {
namespace {

constexpr const char* kMissing = "there is none for this case; `lockstep golden update` stores it";

/// Empty if the stored reference still answers the same question.
std::string staleness(const Provenance& stored, const Measurements& measured) {
  const Provenance current = Provenance::of(measured);
  if (stored.numerics != current.numerics) {
    return fmt::format(
        "it is of numerics version {} and this program is of {}; it needs `lockstep golden update`",
        stored.numerics, current.numerics);
  }
  return stored == current ? ""
                           : "the case's inputs have changed since it was stored; it needs "
                             "`lockstep golden update`";
}

std::string first_moved_layer(const Golden& golden, const Measurements& measured) {
  if (!golden.layers || !measured.layer_digests) {
    return "";
  }
  const auto moved = std::ranges::mismatch(*golden.layers, *measured.layer_digests).in1;
  return moved == golden.layers->end()
             ? "; every layer agrees"
             : fmt::format("; layer {} is the first to differ", moved - golden.layers->begin());
}

void settle(Result& result, Measurements& measured, GoldenState state, const std::string& failure) {
  measured.golden = std::move(state);
  result.check(CheckKind::kGolden, failure);
}

void check_exact(const GoldenStore& store, Result& result, Measurements& measured) {
  const Golden* golden = store.golden(result);
  if (golden == nullptr) {
    settle(result, measured, {GoldenStatus::kMissing}, kMissing);
  } else if (const std::string stale = staleness(golden->provenance, measured); !stale.empty()) {
    settle(result, measured, {GoldenStatus::kOutdated}, stale);
  } else if (golden->digest != measured.digest || golden->layers != measured.layer_digests) {
    settle(result, measured, {GoldenStatus::kDiffers, {}, golden->error},
           fmt::format("the digest is {}, not {}{}", short_digest(measured.digest),
                       short_digest(golden->digest), first_moved_layer(*golden, measured)));
  } else {
    settle(result, measured, {GoldenStatus::kMatched, {}, golden->error, {}, golden->reason}, "");
  }
}

/// Of the baselines that have this result, the one whose environment shares the most facts; and
/// of those the latest.
GoldenState nearest(const GoldenStore& store, const Facts& facts, const Result& result,
                    const Measurements& measured) {
  GoldenState state{GoldenStatus::kNew};
  std::pair<int64_t, int64_t> best = {-1, 0};
  for (const auto& [environment, set] : store.baselines) {
    const Baseline* baseline = store.baseline(environment, result);
    const bool usable = baseline != nullptr && staleness(baseline->provenance, measured).empty();
    const Baseline::Group* group = usable ? baseline->find(result.setup) : nullptr;
    const int64_t shared = std::ranges::count_if(set.facts, [&](const auto& fact) {
      return facts.contains(fact.first) && facts.at(fact.first) == fact.second;
    });
    if (group != nullptr && std::pair(shared, baseline->order.value_or(0)) > best) {
      best = {shared, baseline->order.value_or(0)};
      state = {GoldenStatus::kNew, environment, group->error, group->drift};
    }
  }
  return state;
}

void check_bounded(const GoldenStore& store, const Facts& facts, Result& result,
                   Measurements& measured) {
  const Baseline* baseline = store.baseline(measured.environment.value_or(""), result);
  const Baseline::Group* group = baseline != nullptr ? baseline->find(result.setup) : nullptr;
  if (!store.knows(result)) {
    settle(result, measured, {GoldenStatus::kMissing}, kMissing);
  } else if (group == nullptr) {
    measured.golden = nearest(store, facts, result, measured);
  } else if (const std::string stale = staleness(baseline->provenance, measured); !stale.empty()) {
    settle(result, measured, {GoldenStatus::kOutdated}, stale);
  } else if (group->digest != short_digest(measured.digest)) {
    settle(result, measured,
           {GoldenStatus::kDiffers, measured.environment, group->error, group->drift},
           fmt::format("the digest is {}, but this library gave {} on this hardware before",
                       short_digest(measured.digest), group->digest));
  } else {
    settle(
        result, measured,
        {GoldenStatus::kMatched, measured.environment, group->error, group->drift, group->reason},
        "");
  }
}

/// What the nearest baseline had, if it says anything of a result: it must be of the same backend,
/// and one core type says nothing of another that was forced.
std::optional<Levels> nearest_levels(const Result& result) {
  if (!result.measured || !result.setup.get("blas-core").empty()) {
    return std::nullopt;
  }
  const GoldenState golden = result.measured->golden.value_or(GoldenState{});
  if (golden.state != GoldenStatus::kNew || !golden.environment ||
      backend_of_environment(*golden.environment) !=
          backend_of_environment(result.measured->environment.value_or(""))) {
    return std::nullopt;
  }
  Levels levels;
  for (const auto& [figure, level] :
       {std::pair("drift", golden.drift), std::pair("error", golden.error)}) {
    if (level) {
      levels[figure] = *level;
    }
  }
  return levels;
}

}  // namespace

void check_growth(double limit, std::span<Result> results) {
  std::map<std::string, Levels> stored;  // The largest of each family.
  for (const Result& result : results) {
    raise_to(stored[result.family], nearest_levels(result).value_or(Levels{}));
  }
  for (Result& result : results) {
    if (!result.measured || !nearest_levels(result)) {
      continue;
    }
    const GoldenState golden = result.measured->golden.value_or(GoldenState{});
    // The stored figures have four digits.
    const std::string moves =
        describe_growth(stored.at(result.family), levels_of(*result.measured), limit * 1.001);
    result.check(CheckKind::kGrowth,
                 moves.empty() ? ""
                               : fmt::format("{}, more than {} times the baseline of {}", moves,
                                             limit, golden.environment.value_or("")));
  }
}

void check_golden(const GoldenStore& store, const Facts& facts, Result& result) {
  if (!result.measured) {
    return;
  }
  Measurements& measured = *result.measured;
  if (measured.universal()) {
    check_exact(store, result, measured);
  } else {
    check_bounded(store, facts, result, measured);
  }
}

}  // namespace lockstep
