// Compares two runs: what fails, what is fixed, and what no longer runs.
#include <algorithm>

#include <fmt/core.h>

#include "engine/backends/cpu/isa.h"
#include "engine/base/strings.h"
#include "harness/history/changes.h"
#include "harness/history/movement.h"
#include "harness/history/pairing.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

bool has_failed(const Result* result) {
  return result->status == Status::kFailed;
}

Change change_in(const PairedCase& paired, ChangeKind kind, const Result& example,
                 int64_t results) {
  return {.kind = kind,
          .case_name = paired.case_name,
          .family = paired.family,
          .results = results,
          .setup = example.setup.to_string()};
}

/// A result that fails in a way in which it did not before, if there is one.
const Result* newly_failed(const PairedCase& paired) {
  const auto has_crashed = [](const Result* result) { return !result->measured; };
  const auto crash = std::ranges::find_if(paired.after, has_crashed);
  if (crash != paired.after.end() && std::ranges::none_of(paired.before, has_crashed)) {
    return *crash;
  }
  for (const auto& [before, after] : paired.pairs) {
    const bool same_checks = std::ranges::includes(before.failed_checks(), after.failed_checks());
    if (has_failed(&after) && (!has_failed(&before) || !same_checks)) {
      return &after;
    }
  }
  const auto first = std::ranges::find_if(paired.after, has_failed);
  return first != paired.after.end() && std::ranges::none_of(paired.before, has_failed) ? *first
                                                                                        : nullptr;
}

std::optional<Change> failure_in(const PairedCase& paired) {
  const auto first = std::ranges::find_if(paired.after, has_failed);
  if (first == paired.after.end()) {
    return std::nullopt;
  }
  const Result* fresh = newly_failed(paired);
  const Result& example = fresh != nullptr ? *fresh : **first;
  Change change =
      change_in(paired, fresh != nullptr ? ChangeKind::kNewFailure : ChangeKind::kStillFailing,
                example, std::ranges::count_if(paired.after, has_failed));
  change.regression = fresh != nullptr;
  change.detail = example.reason.value_or("");
  change.replay = example.replay;
  change.replay_words = example.replay_words;
  change.explanation = example.explanation;
  return change;
}

/// Of a family in which nothing fails. A failure that merely did not run again is not fixed.
std::optional<Change> fix_in(const PairedCase& paired) {
  const auto is_open = [](const Result* lost) { return has_failed(lost) && lost->measured; };
  const auto first = std::ranges::find_if(paired.before, has_failed);
  if (first == paired.before.end() || paired.after.empty() ||
      std::ranges::any_of(paired.lost, is_open) || paired.after.front()->variance) {
    return std::nullopt;
  }
  Change change = change_in(paired, ChangeKind::kFixed, **first,
                            std::ranges::count_if(paired.before, has_failed));
  change.detail = "it had failed with " + (*first)->reason.value_or("");
  // The very bits that failed now pass: nothing was fixed, but they were stored.
  for (const ResultPair& pair : paired.pairs) {
    const std::optional<Measurements>& before = pair.before.measured;
    const std::optional<Measurements>& after = pair.after.measured;
    if (has_failed(&pair.before) && before && after && before->digest == after->digest) {
      change.accepted = after->golden.value_or(GoldenState{}).reason;
    }
  }
  return change;
}

std::optional<Change> variance_in(const PairedCase& paired) {
  const auto is_known = [](const Result* result) { return result->variance.has_value(); };
  for (const Result* result : paired.after) {
    if (result->variance) {
      Change change = change_in(paired, ChangeKind::kKnownVariance, *result,
                                std::ranges::count_if(paired.after, is_known));
      change.detail =
          fmt::format("{} (recorded on {})", result->variance->reason, result->variance->date);
      return change;
    }
  }
  return std::nullopt;
}

/// A skipped setup is as it was asked for. It lacks the axes that a runtime would have filled in,
/// and has those that its backend would have dropped. A case that could not start has one for all.
bool stands_for(const Result& skipped, const Result& lost, const PairedCase& paired) {
  return !paired.case_ran || std::ranges::all_of(axes(), [&](const Axis& axis) {
    const std::string asked = skipped.setup.get(axis.name);
    const std::string had = lost.setup.get(axis.name);
    return asked == had || (asked.empty() && !axis.names_family) ||
           (had.empty() && axis.reported && paired.after.empty());
  });
}

std::optional<Change> loss_in(const PairedCase& paired) {
  std::vector<const Result*> lost = paired.lost;
  std::erase_if(lost, [](const Result* result) { return !result->measured; });
  const auto has_reference = [](const Measurements& measured) {
    const GoldenState golden = measured.golden.value_or(GoldenState{});
    return golden.state != GoldenStatus::kMissing &&
           (golden.state != GoldenStatus::kNew || golden.environment);
  };
  const auto unguarded = std::ranges::find_if(paired.pairs, [&](const ResultPair& pair) {
    const std::optional<Measurements>& before = pair.before.measured;
    const std::optional<Measurements>& after = pair.after.measured;
    return before && after && has_reference(*before) && !has_reference(*after) &&
           (after->golden || after->exact()) && before->inputs_digest == after->inputs_digest;
  });
  if (lost.empty() && unguarded == paired.pairs.end()) {
    return std::nullopt;
  }
  Change change =
      change_in(paired, ChangeKind::kCoverageLost, lost.empty() ? unguarded->after : *lost.front(),
                lost.empty() ? std::ssize(paired.pairs) : std::ssize(lost));
  change.regression = true;
  change.detail = lost.empty() ? "no longer compared with a golden" : "no longer in the run";
  change.still_wanted = lost.empty();
  for (const Result* skipped : paired.skipped) {
    const auto is_skipped = [&](const Result* result) {
      return stands_for(*skipped, *result, paired);
    };
    if (std::ranges::any_of(lost, is_skipped)) {
      change.detail = "now skipped: " + skipped->reason.value_or("");
      change.still_wanted = true;
    }
  }
  return change;
}

bool reaches(const Report& report, const std::string& kernel) {
  const auto found = report.kernels.find(kernel);
  return found != report.kernels.end() && found->second > 0;
}

/// Whether a CPU kernel's work has moved to the same kernel for a better instruction set.
bool is_superseded(const std::string& kernel, const Report& before, const Report& after) {
  const std::vector<std::string> parts = split(kernel, '.');
  if (parts.size() != 3 || parts[0] != "cpu") {
    return false;
  }
  const std::vector<std::string> isas = cpu::isa_names();
  return std::any_of(std::ranges::find(isas, parts[1]), isas.end(), [&](const std::string& isa) {
    const std::string like = fmt::format("cpu.{}.{}", isa, parts[2]);
    return reaches(after, like) && !reaches(before, like);
  });
}

/// A kernel that is gone, with its backend or from the program, is not counted.
void add_unreached_kernels(const Report& before, const Report& after, Changes& changes) {
  for (const auto& [kernel, count] : before.kernels) {
    if (count > 0 && after.kernels.contains(kernel) && !reaches(after, kernel) &&
        !is_superseded(kernel, before, after)) {
      changes.changes.push_back({.kind = ChangeKind::kCoverageLost,
                                 .family = kernel.substr(0, kernel.find('.')),
                                 .regression = true,
                                 .results = count,
                                 .detail = fmt::format("no case reaches the kernel {}", kernel)});
    }
  }
}

/// One for each family of the earlier run.
void add_matches(const PairedCase& paired, std::vector<CaseMatch>& matches) {
  const auto same_inputs = [](const ResultPair& pair) {
    return pair.before.measured && pair.after.measured &&
           pair.before.measured->inputs_digest == pair.after.measured->inputs_digest;
  };
  const int64_t compared = std::ranges::count_if(paired.pairs, same_inputs);
  std::set<std::string> families;
  for (const Result* result : paired.before) {
    if (families.insert(result->family).second) {
      matches.push_back({.earlier = {paired.case_name, result->family},
                         .later = {paired.case_name, paired.family},
                         .was_right = std::ranges::none_of(paired.before, has_failed),
                         .comparable = compared > 0,
                         .complete = compared == std::ssize(paired.before)});
    }
  }
}

void apply_allowances(const ChangeRules& rules, bool other_processor,
                      std::vector<Change>& changes) {
  for (Change& change : changes) {
    const bool follows_processor =
        (change.kind == ChangeKind::kDriftGrew || change.kind == ChangeKind::kCoverageLost) &&
        change.movement.value_or(Movement{}).is_rounding();
    if (change.regression && rules.allowed.contains(change.kind)) {
      change.accepted = fmt::format("--allow {}", name_of(change.kind));
    } else if (change.regression && follows_processor && other_processor && rules.allow_processor) {
      change.accepted = "--allow processor";
    }
    change.regression = change.regression && !change.accepted;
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
  const std::vector<PairedCase> paired_cases = pair_runs(before, after);
  for (const PairedCase& paired : paired_cases) {
    const std::optional<Change> failure = failure_in(paired);
    // Results that a crash kept from running are not also reported as lost.
    const bool crashed =
        broken.contains(paired.case_name) ||
        std::ranges::any_of(paired.after, [](const Result* result) { return !result->measured; });
    for (const std::optional<Change>& change :
         {failure, failure ? std::nullopt : fix_in(paired), variance_in(paired),
          crashed ? std::nullopt : loss_in(paired)}) {
      if (change) {
        changes.changes.push_back(*change);
      }
    }
    const double limit = limits.try_emplace(paired.case_name, rules.growth_limit).first->second;
    add_movement({before, after, paired, limit, rules}, changes);
    add_matches(paired, changes.matches);
  }
  add_unreached_kernels(before, after, changes);
  std::set<std::string> processors = processors_of(before);
  processors.merge(processors_of(after));
  apply_allowances(rules, processors.size() > 1, changes.changes);
  sort_changes(changes.changes);
  if (!before.results.empty()) {
    const int64_t ran = std::ranges::count_if(
        after.results, [](const Result& result) { return result.measured.has_value(); });
    changes.not_compared += ran - changes.compared;
    changes.environment = environment_changes(before, after, paired_cases);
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
