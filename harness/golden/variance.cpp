#include "harness/golden/variance.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

/// The figures that show how large the failure of each excusable check is.
const std::map<std::string, std::vector<std::string>>& figures_by_check() {
  static const std::map<std::string, std::vector<std::string>> kFigures = {
      {"limit", {"kl", "flips", "perplexity"}}, {"bound", {"bound"}}, {"repeat", {}}};
  return kFigures;
}

/// One that was recorded for a library serves under each of its core types too.
const Variance* find_variance(const GoldenStore& store, const Result& result) {
  const auto families = store.variances.find(result.case_name);
  if (families == store.variances.end()) {
    return nullptr;
  }
  for (const std::string& family : {result.family, result.setup.without("blas-core").family()}) {
    if (const auto found = families->second.find(family); found != families->second.end()) {
      return &found->second;
    }
  }
  return nullptr;
}

}  // namespace

void apply_variance(const GoldenStore& store, double growth_limit, Result& result) {
  const Variance* variance = find_variance(store, result);
  if (variance == nullptr || !result.measured || result.measured->exact()) {
    return;
  }
  const Levels levels = levels_of(*result.measured);
  std::vector<std::string> excused = {"growth"};  // The variance's own levels take its place.
  for (const std::string& check : variance->checks) {
    if (figures_by_check().contains(check)) {
      excused.push_back(check);
    }
  }
  if (std::ranges::count(excused, "repeat") > 0) {
    excused.emplace_back("golden");  // Bits that do not repeat cannot match a baseline.
  }
  result.variance = variance->note;
  result.excuse(excused);

  std::vector<std::string> moves;
  for (const auto& [figure, known] : variance->levels) {
    if (levels.contains(figure) && has_grown(known, levels.at(figure), growth_limit)) {
      moves.push_back(describe_move(figure, known, levels.at(figure)));
    }
  }
  result.check("variance",
               moves.empty() ? "" : "the known variance has grown: " + join(moves, ", "));
}

bool is_excusable(const Result& result) {
  if (!result.measured || result.measured->exact()) {
    return false;
  }
  const auto allows = [](const Check& check) {
    return check.passed || check.excused || check.name == "variance" ||
           figures_by_check().contains(check.name);
  };
  const auto is_finite = [](const auto& level) { return std::isfinite(level.second); };
  return std::ranges::all_of(result.measured->checks, allows) &&
         std::ranges::all_of(levels_of(*result.measured), is_finite);
}

Variance variance_of(std::span<const Result> results, const VarianceNote& note) {
  Levels levels;
  std::set<std::string> checks;
  std::set<std::string> figures = {"drift", "error"};
  for (const Result& result : results) {
    if (!result.measured) {
      continue;
    }
    raise_to(levels, levels_of(*result.measured));
    for (const Check& check : result.measured->checks) {
      if (!check.passed && figures_by_check().contains(check.name)) {
        checks.insert(check.name);
        std::ranges::copy(figures_by_check().at(check.name), std::inserter(figures, figures.end()));
      }
    }
  }
  std::erase_if(levels, [&](const auto& level) { return !figures.contains(level.first); });
  return {note, {checks.begin(), checks.end()}, levels};
}

}  // namespace lockstep
