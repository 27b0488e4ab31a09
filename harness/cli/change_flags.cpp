#include "harness/cli/change_flags.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "harness/cases/limits.h"

namespace lockstep::cli {
namespace {

/// A failed check is not among them: only a golden or a known variance answers that.
std::set<ChangeKind> parse_allowed(const std::string& list) {
  constexpr std::array kAllowable = {ChangeKind::kDriftGrew, ChangeKind::kCoverageLost,
                                     ChangeKind::kBitsMoved};
  std::vector<std::string> names(kAllowable.size());
  std::ranges::transform(kAllowable, names.begin(), [](ChangeKind kind) { return name_of(kind); });
  std::set<ChangeKind> kinds;
  for (const std::string& word : split(list, ',')) {
    const auto found = std::ranges::find(names, word);
    if (found == names.end()) {
      refuse_unknown("kind of change", word, names);
    }
    kinds.insert(kAllowable.at(found - names.begin()));
  }
  return kinds;
}

}  // namespace

Flags change_flags() {
  return {{"--max-growth", "", "X",
           fmt::format("Drift or error may become this many times larger (default: {})",
                       kUsualGrowthLimit)},
          {"--allow", "", "KIND,...",
           "Reports drift_grew, coverage_lost or bits_moved, and does not fail for them"}};
}

ChangeRules change_rules(const Arguments& arguments) {
  const auto parse_growth = [](const std::string& word) { return parse_real(word, 1); };
  return {arguments.parsed("--max-growth", parse_growth).value_or(kUsualGrowthLimit),
          arguments.parsed("--allow", parse_allowed).value_or(std::set<ChangeKind>{})};
}

}  // namespace lockstep::cli
