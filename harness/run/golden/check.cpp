// Compares results with their goldens, baselines and known variances.
#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/run/golden/golden.h"
#include "harness/setup/axes.h"
#include "harness/setup/secrets.h"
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

GoldenState state_of(GoldenStatus status, const std::string& environment,
                     const Baseline::Group& group, const Measurements& measured) {
  GoldenState state{status, environment, group.error, group.drift, {}, group.gap, group.envelope};
  if (status == GoldenStatus::kMatched) {
    state.reason = group.reason;
  } else if (group.fingerprint && measured.fingerprint) {
    state.movement = Movement::between(*group.fingerprint, *measured.fingerprint);
  }
  return state;
}

/// The group of this setup, or else of its like with another thread count.
const Baseline::Group* nearest_group(const Baseline& baseline, const Setup& setup) {
  const auto without_threads = [](const std::string& key) {
    std::vector<std::string> choices = split(key, ',');
    std::erase_if(choices,
                  [](const std::string& choice) { return choice.starts_with("threads="); });
    return choices;
  };
  const auto like = std::ranges::find_if(baseline.groups, [&](const Baseline::Group& group) {
    return std::ranges::count(group.setups, without_threads(setup.baseline_key()),
                              without_threads) > 0;
  });
  const Baseline::Group* own = baseline.find(setup);
  return own != nullptr || like == baseline.groups.end() ? own : &*like;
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
    const Baseline::Group* group = usable ? nearest_group(*baseline, result.setup) : nullptr;
    const int64_t shared = std::ranges::count_if(set.facts, [&](const auto& fact) {
      return facts.contains(fact.first) && facts.at(fact.first) == fact.second;
    });
    if (group != nullptr && std::pair(shared, baseline->order.value_or(0)) > best) {
      best = {shared, baseline->order.value_or(0)};
      state = state_of(GoldenStatus::kNew, environment, *group, measured);
    }
  }
  // Another backend or engine has other arithmetic, and so says nothing of how far this one moved.
  if (backend_of_environment(state.environment.value_or("")) !=
      backend_of_environment(measured.environment.value_or(""))) {
    state.movement.reset();
  }
  return state;
}

void check_bounded(const GoldenStore& store, bool is_frozen, const Facts& facts, Result& result,
                   Measurements& measured) {
  const GoldenState state = baseline_state(store, facts, result, measured);
  const Baseline* baseline = store.baseline(measured.environment.value_or(""), result);
  const bool has_baselines = std::ranges::any_of(store.baselines, [&](const auto& entry) {
    return entry.second.cases.contains(result.case_name);
  });
  const std::string moved = state.movement ? state.movement->to_string() : "";
  if (!store.knows(result) ||
      (is_frozen && !has_baselines && result.setup.get("blas-core").empty())) {
    record_golden(result, measured, {GoldenStatus::kMissing}, kMissing);
  } else if (state.state == GoldenStatus::kNew) {
    measured.golden = state;
    if (state.movement) {
      result.check(CheckKind::kMovement,
                   state.movement->is_rounding()
                       ? ""
                       : fmt::format("since {}, {}", state.environment.value_or(""), moved));
    }
  } else if (state.state == GoldenStatus::kOutdated) {
    record_golden(result, measured, state, staleness(baseline->provenance, measured));
  } else if (state.state == GoldenStatus::kDiffers) {
    record_golden(
        result, measured, state,
        fmt::format("the digest is {}, but this library gave {} on this hardware before{}{}",
                    short_digest(measured.digest), baseline->find(result.setup)->digest,
                    moved.empty() ? "" : "; ", moved));
  } else {
    record_golden(result, measured, state, "");
  }
}

Levels levels_in(const GoldenState& golden) {
  Levels levels;
  for (const auto& [figure, level] :
       {std::pair("drift", golden.drift), std::pair("error", golden.error),
        std::pair("gap", golden.gap)}) {
    if (level) {
      levels[figure] = *level;
    }
  }
  return levels;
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
  return levels_in(golden);
}

bool can_excuse(CheckKind check) {
  return check == CheckKind::kLimit || check == CheckKind::kRepeat || is_bound(check);
}

const Variance* find_variance(const GoldenStore& store, const std::string& name,
                              const Setup& setup) {
  const auto families = store.variances.find(name);
  if (families == store.variances.end()) {
    return nullptr;
  }
  const auto found = std::ranges::find_if(families->second, [&](const auto& entry) {
    return same_when_hidden(entry.first, variance_family(setup));
  });
  return found == families->second.end() ? nullptr : &found->second;
}

}  // namespace

void check_growth(double limit, bool strict, std::span<Result> results) {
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
        describe_growth(stored.at(result.family), levels_of(*result.measured), limit * 1.001,
                        strict ? 0 : growth_floor(golden.envelope, result.measured->envelope));
    result.check(CheckKind::kGrowth,
                 moves.empty() ? ""
                               : fmt::format("{}, more than {} times the baseline of {}", moves,
                                             limit, golden.environment.value_or("")));
  }
}

GoldenState baseline_state(const GoldenStore& store, const Facts& facts, const Result& result,
                           const Measurements& measured) {
  const std::string environment = measured.environment.value_or("");
  const Baseline* baseline = store.baseline(environment, result);
  const Baseline::Group* group = baseline != nullptr ? baseline->find(result.setup) : nullptr;
  if (group == nullptr) {
    return nearest(store, facts, result, measured);
  }
  if (!staleness(baseline->provenance, measured).empty()) {
    return {GoldenStatus::kOutdated};
  }
  const bool matches = group->digest == short_digest(measured.digest);
  return state_of(matches ? GoldenStatus::kMatched : GoldenStatus::kDiffers, environment, *group,
                  measured);
}

std::string worsening(const GoldenState& baseline, const Measurements& measured, double limit) {
  if (baseline.movement && !baseline.movement->is_rounding()) {
    return baseline.movement->to_string();
  }
  const bool is_own = backend_of_environment(baseline.environment.value_or("")) ==
                      backend_of_environment(measured.environment.value_or(""));
  return baseline.error && is_own && baseline.state != GoldenStatus::kMatched
             ? describe_growth({{"error", *baseline.error}}, levels_of(measured), limit,
                               growth_floor(baseline.envelope, measured.envelope))
             : "";
}

void check_golden(const GoldenStore& store, bool is_frozen, const Facts& facts, Result& result) {
  if (!result.measured) {
    return;
  }
  Measurements& measured = *result.measured;
  if (measured.universal()) {
    check_exact(store, result, measured);
  } else {
    check_bounded(store, is_frozen, facts, result, measured);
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
           !(std::ranges::any_of(checks, is_bound) && figure == "bound") &&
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
