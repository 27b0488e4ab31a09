#include "harness/results/summary.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

constexpr size_t kFailuresShown = 10;

std::vector<std::string> family_row(const Family& family) {
  std::set<std::string> cases;
  std::set<std::string> drifting;
  int64_t failed = 0;
  double drift = 0;
  double bound = 0;
  for (const auto& [result, measured] : family.members) {
    cases.insert(result.case_name);
    if (measured.drift.difference.differing > 0) {
      drifting.insert(result.case_name);
    }
    failed += result.status == Status::kFailed ? 1 : 0;
    drift = std::max(drift, measured.drift.difference.relative);
    bound = std::max(bound, measured.exact() ? 0 : measured.bound.value_or(Judgement{}).worst);
  }
  return {family.name,
          family.exact() ? "exact" : "bounded",
          with_commas(std::ssize(family.members)),
          with_commas(failed),
          fmt::format("{} of {}", drifting.size(), cases.size()),
          small_number(drift),
          family.exact() ? "" : fmt::format("{:.3g}", bound)};
}

void add_skips(const Report& report, Page& page) {
  std::map<std::string, int64_t> reasons;
  for (const Result& result : report.results) {
    if (result.status == Status::kSkipped) {
      ++reasons[result.reason.value_or("")];
    }
  }
  for (const auto& [reason, count] : reasons) {
    page.paragraph(fmt::format("Skipped {}: {}", with_commas(count), reason));
  }
}

/// The first failure of each case: the others of that case are mostly its echoes.
void add_failures(const Report& report, Page& page) {
  std::set<std::string> cases;
  int64_t unseen = report.count(Status::kFailed);
  for (const Result& result : report.results) {
    if (result.status == Status::kFailed && cases.size() < kFailuresShown &&
        cases.insert(result.case_name).second) {
      page.paragraph(fmt::format("FAILED {} with {}", result.case_name, result.setup.to_string()));
      page.code(
          fmt::format("{}\nreplay: {}", result.reason.value_or(""), result.replay.value_or("")));
      --unseen;
    }
  }
  if (unseen > 0) {
    page.paragraph(fmt::format("{} more failures are in results.json.", with_commas(unseen)));
  }
}

}  // namespace

bool Family::exact() const {
  return std::ranges::all_of(members, [](const Member& member) { return member.measured.exact(); });
}

std::vector<Family> families_of(const Report& report) {
  std::vector<Family> families;
  for (const Result& result : report.results) {
    if (result.measured) {
      const auto known = std::ranges::find(families, result.family, &Family::name);
      Family& family =
          known != families.end() ? *known : families.emplace_back(Family{result.family});
      family.members.push_back({result, *result.measured});
    }
  }
  return families;
}

std::string small_number(double value) {
  return value == 0 ? "0" : fmt::format("{:.2e}", value);
}

std::string verdict_line(const Report& report) {
  return fmt::format("{}: {} passed, {} failed, {} skipped, in {}",
                     report.passed() ? "PASSED" : "FAILED", report.count(Status::kPassed),
                     report.count(Status::kFailed), report.count(Status::kSkipped),
                     human_seconds(report.seconds));
}

Page summarise(const Report& report) {
  Page page;
  const std::vector<Family> families = families_of(report);
  if (report.command == "sweep") {
    add_sweep_tables(report, page);
  } else if (!families.empty()) {
    Table table{{"family", "promise", "results", "failed", "cases that drift", "largest drift",
                 "library's error / bound"},
                {},
                2};
    std::ranges::transform(families, std::back_inserter(table.rows), family_row);
    page.table(table);
  }
  add_skips(report, page);
  for (const std::string& note : report.notes) {
    page.paragraph("Note: " + note);
  }
  add_failures(report, page);
  for (const std::string& problem : report.problems) {
    page.paragraph("Problem: " + problem);
  }
  return page;
}

}  // namespace lockstep
