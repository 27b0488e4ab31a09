#include "harness/history/compare_runs.h"

#include <algorithm>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/history/movement.h"
#include "harness/history/surroundings.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

bool has_failed(const Result* result) {
  return result->status == Status::kFailed;
}

Change change_in(const Lineup& lineup, ChangeKind kind, const Result& example, int64_t results) {
  return {.kind = kind,
          .case_name = lineup.case_name,
          .family = lineup.family,
          .results = results,
          .setup = example.setup.to_string()};
}

std::optional<Change> failure_in(const Lineup& lineup) {
  const auto first = std::ranges::find_if(lineup.after, has_failed);
  if (first == lineup.after.end()) {
    return std::nullopt;
  }
  const auto broke = std::ranges::find_if(lineup.pairs, [](const ResultPair& pair) {
    return !has_failed(&pair.before) && has_failed(&pair.after);
  });
  const bool is_new =
      broke != lineup.pairs.end() || std::ranges::none_of(lineup.before, has_failed);
  const Result& example = broke != lineup.pairs.end() ? broke->after : **first;
  Change change = change_in(lineup, is_new ? ChangeKind::kNewFailure : ChangeKind::kStillFailing,
                            example, std::ranges::count_if(lineup.after, has_failed));
  change.regression = is_new;
  change.detail = example.reason.value_or("");
  change.replay = example.replay;
  change.explanation = example.explanation;
  return change;
}

/// Of a family in which nothing fails. A failure that merely did not run again is not fixed.
std::optional<Change> fix_in(const Lineup& lineup) {
  const auto is_open = [](const Result* lost) { return has_failed(lost) && lost->measured; };
  const auto first = std::ranges::find_if(lineup.before, has_failed);
  if (first == lineup.before.end() || lineup.after.empty() ||
      std::ranges::any_of(lineup.lost, is_open) || lineup.after.front()->variance) {
    return std::nullopt;
  }
  Change change = change_in(lineup, ChangeKind::kFixed, **first,
                            std::ranges::count_if(lineup.before, has_failed));
  change.detail = "it had failed with " + (*first)->reason.value_or("");
  return change;
}

std::optional<Change> variance_in(const Lineup& lineup) {
  const auto is_known = [](const Result* result) { return result->variance.has_value(); };
  for (const Result* result : lineup.after) {
    if (result->variance) {
      Change change = change_in(lineup, ChangeKind::kKnownVariance, *result,
                                std::ranges::count_if(lineup.after, is_known));
      change.detail =
          fmt::format("{} (recorded on {})", result->variance->reason, result->variance->date);
      return change;
    }
  }
  return std::nullopt;
}

/// A skipped setup is as it was asked for. It lacks the axes that a runtime would have filled in,
/// and has those that its backend would have dropped. A case that could not start has one for all.
bool stands_for(const Result& skipped, const Result& lost, const Lineup& lineup) {
  return !lineup.case_ran || std::ranges::all_of(axes(), [&](const Axis& axis) {
    const std::string asked = skipped.setup.get(axis.name);
    const std::string had = lost.setup.get(axis.name);
    return asked == had || (asked.empty() && !axis.names_family) ||
           (had.empty() && axis.reported && lineup.after.empty());
  });
}

std::optional<Change> loss_in(const Lineup& lineup) {
  std::vector<const Result*> lost = lineup.lost;
  std::erase_if(lost, [](const Result* result) { return !result->measured; });
  const auto unguarded = std::ranges::find_if(lineup.pairs, [](const ResultPair& pair) {
    return pair.before.measured && pair.after.measured && pair.before.measured->golden &&
           !pair.after.measured->golden && pair.after.measured->exact() &&
           pair.before.measured->inputs_digest == pair.after.measured->inputs_digest;
  });
  if (lost.empty() && unguarded == lineup.pairs.end()) {
    return std::nullopt;
  }
  Change change =
      change_in(lineup, ChangeKind::kCoverageLost, lost.empty() ? unguarded->after : *lost.front(),
                lost.empty() ? std::ssize(lineup.pairs) : std::ssize(lost));
  change.regression = true;
  change.detail = lost.empty() ? "no longer compared with a golden" : "no longer in the run";
  for (const Result* skipped : lineup.skipped) {
    const auto is_skipped = [&](const Result* result) {
      return stands_for(*skipped, *result, lineup);
    };
    if (std::ranges::any_of(lost, is_skipped)) {
      change.detail = "now skipped: " + skipped->reason.value_or("");
      change.still_wanted = true;
    }
  }
  return change;
}

/// A kernel that is gone, with its backend or from the program, is not counted.
void add_unreached_kernels(const Report& before, const Report& after, Changes& changes) {
  for (const auto& [kernel, count] : before.kernels) {
    if (count > 0 && after.kernels.contains(kernel) && after.kernels.at(kernel) == 0) {
      changes.changes.push_back({.kind = ChangeKind::kCoverageLost,
                                 .family = kernel.substr(0, kernel.find('.')),
                                 .regression = true,
                                 .results = count,
                                 .detail = fmt::format("no case reaches the kernel {}", kernel)});
    }
  }
}

}  // namespace

Changes compare_runs(const Report& before, const Report& after, const ChangeRules& rules) {
  Changes changes{.growth_limit = rules.growth_limit, .problems = after.problems};
  std::map<std::string, double> limits;
  for (const CaseRecord& record : after.cases) {
    limits[record.name] = record.growth_limit.value_or(rules.growth_limit);
  }
  std::set<std::string> broken;  // Cases that failed before any setup could run.
  for (const Result& result : after.results) {
    if (has_failed(&result) && !result.measured && result.setup.get("batch").empty()) {
      broken.insert(result.case_name);
    }
  }
  const std::vector<Lineup> lineups = line_up(before, after);
  for (const Lineup& lineup : lineups) {
    const std::optional<Change> failure = failure_in(lineup);
    // What a crash has kept from running is no news of its own.
    const bool crashed =
        broken.contains(lineup.case_name) ||
        std::ranges::any_of(lineup.after, [](const Result* result) { return !result->measured; });
    for (const std::optional<Change>& change :
         {failure, failure ? std::nullopt : fix_in(lineup), variance_in(lineup),
          crashed ? std::nullopt : loss_in(lineup)}) {
      if (change) {
        changes.changes.push_back(*change);
      }
    }
    const double limit = limits.try_emplace(lineup.case_name, rules.growth_limit).first->second;
    add_movement({before, after, lineup, limit, rules.trust_baselines}, changes);
  }
  add_unreached_kernels(before, after, changes);
  for (Change& change : changes.changes) {
    if (change.regression && rules.allowed.contains(change.kind)) {
      change.regression = false;
      change.accepted = fmt::format("--allow {}", name_of(change.kind));
    }
  }
  sort_changes(changes.changes);
  if (!before.results.empty()) {
    changes.environment = environment_changes(before, after, lineups);
    if (before.environment.build != after.environment.build) {
      changes.notes.emplace_back("The two runs are of different builds of Lockstep.");
    }
  }
  return changes;
}

void sort_changes(std::vector<Change>& changes) {
  std::ranges::stable_sort(
      changes, {}, [](const Change& change) { return std::pair(change.kind, !change.regression); });
}

}  // namespace lockstep
