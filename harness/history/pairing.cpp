#include "harness/history/pairing.h"

#include <algorithm>
#include <array>
#include <utility>

namespace lockstep {
namespace {

using Results = std::vector<const Result*>;

/// Each round of pairing ignores another subset of these, and comes after the subsets of that one.
constexpr std::array<std::string_view, 5> kMachineAxes = {"isa", "blas-library", "threads",
                                                          "blas-core", "tensor-split"};

struct CaseResults {
  Results before;
  Results after;
  Results skipped;
};

std::string key_of(Setup setup, size_t ignored) {
  for (size_t axis = 0; axis < kMachineAxes.size(); ++axis) {
    if ((ignored >> axis & 1U) != 0) {
      setup = setup.without(kMachineAxes.at(axis));
    }
  }
  return setup.to_string();
}

/// From each earlier result that has a partner to that partner.
std::map<const Result*, const Result*> pair_up(Results before, Results after) {
  std::map<const Result*, const Result*> partners;
  for (size_t ignored = 0; ignored < 1U << kMachineAxes.size() && !before.empty() && !after.empty();
       ++ignored) {
    std::map<std::string, std::pair<Results, Results>> candidates;
    for (const Result* result : std::exchange(before, {})) {
      candidates[key_of(result->setup, ignored)].first.push_back(result);
    }
    for (const Result* result : std::exchange(after, {})) {
      candidates[key_of(result->setup, ignored)].second.push_back(result);
    }
    for (const auto& [key, sides] : candidates) {
      if (sides.first.size() == 1 && sides.second.size() == 1) {
        partners[sides.first.front()] = sides.second.front();
      } else {
        before.insert(before.end(), sides.first.begin(), sides.first.end());
        after.insert(after.end(), sides.second.begin(), sides.second.end());
      }
    }
  }
  return partners;
}

std::vector<Lineup> line_up_case(const std::string& name, const CaseResults& results) {
  std::vector<Lineup> lineups;
  const auto lineup_of = [&](const std::string& family) -> Lineup& {
    const auto known = std::ranges::find(lineups, family, &Lineup::family);
    return known != lineups.end() ? *known : lineups.emplace_back(Lineup{name, family});
  };
  for (const Result* result : results.after) {
    lineup_of(result->family).after.push_back(result);
  }
  const std::map<const Result*, const Result*> partners = pair_up(results.before, results.after);
  std::map<std::string, std::string> renamed;
  for (const auto& [before, after] : partners) {
    renamed[before->family] = after->family;
  }
  for (const Result* result : results.before) {
    const auto partner = partners.find(result);
    if (partner != partners.end()) {
      Lineup& lineup = lineup_of(partner->second->family);
      lineup.before.push_back(result);
      lineup.pairs.push_back({*result, *partner->second});
    } else {
      Lineup& lineup = lineup_of(renamed.try_emplace(result->family, result->family).first->second);
      lineup.before.push_back(result);
      lineup.lost.push_back(result);
    }
  }
  for (Lineup& lineup : lineups) {
    lineup.skipped = results.skipped;
    lineup.case_ran = !results.after.empty();
  }
  return lineups;
}

}  // namespace

std::vector<Lineup> line_up(const Report& before, const Report& after) {
  std::vector<std::string> order;
  std::map<std::string, CaseResults> cases;
  const auto results_of = [&](const Result& result) -> CaseResults& {
    const auto [entry, is_new] = cases.try_emplace(result.case_name);
    if (is_new) {
      order.push_back(result.case_name);
    }
    return entry->second;
  };
  for (const Result& result : after.results) {
    CaseResults& results = results_of(result);
    (result.status == Status::kSkipped ? results.skipped : results.after).push_back(&result);
  }
  for (const Result& result : before.results) {
    if (result.status != Status::kSkipped) {
      results_of(result).before.push_back(&result);
    }
  }
  std::vector<Lineup> lineups;
  for (const std::string& name : order) {
    std::ranges::move(line_up_case(name, cases.at(name)), std::back_inserter(lineups));
  }
  return lineups;
}

}  // namespace lockstep
