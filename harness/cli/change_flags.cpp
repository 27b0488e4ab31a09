#include "harness/cli/change_flags.h"

#include "engine/base/strings.h"
#include "harness/cases/limits.h"

namespace lockstep::cli {
namespace {

/// A failed check is not among them: only a golden or a known variance answers that.
void allow(const std::string& word, ChangeRules& rules) {
  std::vector<std::string> names;
  for (const ChangeKind kind :
       {ChangeKind::kDriftGrew, ChangeKind::kCoverageLost, ChangeKind::kBitsMoved}) {
    if (names.emplace_back(name_of(kind)) == word) {
      rules.allowed.insert(kind);
      return;
    }
  }
  if (names.emplace_back("processor") != word) {
    refuse_unknown("kind of change", word, names);
  }
  rules.allow_processor = true;
}

}  // namespace

Flags change_flags() {
  return {{"--max-growth", "", "X",
           fmt::format("Drift or error may become this many times larger (default: {})",
                       kUsualGrowthLimit)},
          {"--allow", "", "KIND,...",
           "Does not fail for drift_grew, coverage_lost or bits_moved; `processor` allows the "
           "first two if that has changed"}};
}

ChangeRules change_rules(const Arguments& arguments) {
  const auto parse_growth = [](const std::string& word) { return parse_real(word, 1); };
  ChangeRules rules{arguments.parsed("--max-growth", parse_growth).value_or(kUsualGrowthLimit)};
  for (const std::string& list : arguments.all("--allow")) {
    for (const std::string& word : split(list, ',')) {
      with_context("--allow", [&] { allow(word, rules); });
    }
  }
  return rules;
}

}  // namespace lockstep::cli
