#include "harness/golden/variance.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/base/strings.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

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
