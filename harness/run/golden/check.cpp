// Compares results with their goldens, baselines and known variances.
#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/run/golden/golden.h"
#include "harness/setup/axes.h"
#include "harness/trace/trace.h"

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

void record_golden(Result& result, Measurements& measured, GoldenState state,
                   const std::string& failure) {
  measured.golden = std::move(state);
  result.check(CheckKind::kGolden, failure);
}

void check_exact(const GoldenStore& store, Result& result, Measurements& measured) {
  const Golden* golden = store.golden(result);
  if (golden == nullptr) {
    record_golden(result, measured, {GoldenStatus::kMissing}, kMissing);
  } else if (const std::string stale = staleness(golden->provenance, measured); !stale.empty()) {
    record_golden(result, measured, {GoldenStatus::kOutdated}, stale);
  } else if (golden->digest != measured.digest || golden->layers != measured.layer_digests) {
    record_golden(result, measured, {GoldenStatus::kDiffers, {}, golden->error},
                  fmt::format("the digest is {}, not {}{}", short_digest(measured.digest),
                              short_digest(golden->digest), first_moved_layer(*golden, measured)));
  } else {
    record_golden(result, measured, {GoldenStatus::kMatched, {}, golden->error, {}, golden->reason},
                  "");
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
    record_golden(result, measured, {GoldenStatus::kMissing}, kMissing);
  } else if (group == nullptr) {
    measured.golden = nearest(store, facts, result, measured);
  } else if (const std::string stale = staleness(baseline->provenance, measured); !stale.empty()) {
    record_golden(result, measured, {GoldenStatus::kOutdated}, stale);
  } else if (group->digest != short_digest(measured.digest)) {
    record_golden(result, measured,
                  {GoldenStatus::kDiffers, measured.environment, group->error, group->drift},
                  fmt::format("the digest is {}, but this library gave {} on this hardware before",
                              short_digest(measured.digest), group->digest));
  } else {
    record_golden(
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

bool can_excuse(CheckKind check) {
  return check == CheckKind::kLimit || check == CheckKind::kBound || check == CheckKind::kRepeat;
}

const Variance* find_variance(const GoldenStore& store, const std::string& name,
                              const Setup& setup) {
  const auto families = store.variances.find(name);
  if (families == store.variances.end()) {
    return nullptr;
  }
  const auto found = families->second.find(variance_family(setup));
  return found == families->second.end() ? nullptr : &found->second;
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

std::string variance_family(const Setup& setup) {
  if (setup.get("engine").starts_with(kProgramPrefix)) {
    return Setup(setup).set("engine", std::string(kProgramPrefix) + setup.engine_name()).family();
  }
  const std::filesystem::path library = setup.get("blas-library");
  return Setup(setup).set("blas-library", library.filename().string()).family();
}

void apply_variance(const GoldenStore& store, double growth_limit, Result& result) {
  const Variance* own = find_variance(store, result.case_name, result.setup);
  const Variance* variance =
      own != nullptr ? own
                     : find_variance(store, result.case_name, result.setup.without("blas-core"));
  if (variance == nullptr || !result.measured || result.measured->exact()) {
    return;
  }
  const Levels levels = levels_of(*result.measured);
  std::set<CheckKind> excused = {CheckKind::kGrowth};  // The variance's own levels take its place.
  std::ranges::copy_if(variance->checks, std::inserter(excused, excused.end()), can_excuse);
  if (excused.contains(CheckKind::kRepeat)) {
    excused.insert(CheckKind::kGolden);  // Bits that do not repeat cannot match a baseline.
  }
  // Another core type drifts in its own way, and is held to its own earlier nights. But no core
  // type may be further outside the bound.
  Levels known = variance->levels;
  std::erase_if(known, [&](const auto& level) { return own == nullptr && level.first != "bound"; });
  result.variance = variance->note;
  result.excuse(excused);
  if (!known.empty()) {
    const std::string growth = describe_growth(known, levels, growth_limit);
    result.check(CheckKind::kVariance,
                 growth.empty() ? "" : "the known variance has grown: " + growth);
  }
}

bool is_excusable(const Result& result) {
  if (!result.measured || result.measured->exact()) {
    return false;
  }
  const auto allows = [](CheckKind check) {
    return check == CheckKind::kVariance || can_excuse(check);
  };
  const auto is_finite = [](const auto& level) { return std::isfinite(level.second); };
  return std::ranges::all_of(result.failed_checks(), allows) &&
         std::ranges::all_of(levels_of(*result.measured), is_finite);
}

Variance variance_of(std::span<const Result> results, const Levels& limits,
                     const VarianceNote& note) {
  Levels levels;
  std::set<CheckKind> checks;
  for (const Result& result : results) {
    if (!result.measured) {
      continue;
    }
    raise_to(levels, levels_of(*result.measured));
    for (const Check& check : result.measured->checks) {
      if (!check.passed && can_excuse(check.kind)) {
        checks.insert(check.kind);
      }
    }
  }
  // Beside drift and error, the figures that the excused checks looked at.
  std::erase_if(levels, [&](const auto& level) {
    const std::string& figure = level.first;
    return figure != "drift" && figure != "error" &&
           !(checks.contains(CheckKind::kBound) && figure == "bound") &&
           !(checks.contains(CheckKind::kLimit) && limits.contains(figure));
  });
  return {note, {checks.begin(), checks.end()}, levels};
}

void keep_earlier(Variance& variance, const Variance& earlier) {
  std::set<CheckKind> checks(variance.checks.begin(), variance.checks.end());
  checks.insert(earlier.checks.begin(), earlier.checks.end());
  if (checks.size() > variance.checks.size()) {
    variance.checks.assign(checks.begin(), checks.end());
    raise_to(variance.levels, earlier.levels);
  }
  if (variance.checks != earlier.checks) {
    variance.note.reason = earlier.note.reason + "; " + variance.note.reason;
  }
}

}  // namespace lockstep
