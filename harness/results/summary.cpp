#include "harness/results/summary.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/results/levels.h"
#include "harness/results/overview.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

constexpr size_t kFailuresShown = 10;

Table family_table(const Report& report, const std::vector<Family>& families) {
  Table table{{"family", "promise", "results", "failed", "cases that drift", "largest drift",
               "library's error / bound"},
              {},
              2};
  const std::map<std::string, FamilyOverview> overviews = overview_of(report);
  for (const Family& family : families) {
    const FamilyOverview& overview = overviews.at(family.name);
    table.rows.push_back(
        {family.name, family.exact() ? "exact" : "bounded",
         with_commas(overview.passed + overview.failed), with_commas(overview.failed),
         fmt::format("{} of {}", overview.drifting, overview.cases),
         small_number(std::max(overview.op_drift, overview.model_drift).value_or(0)),
         family.exact() || !overview.bound ? ""
                                           : fmt::format("{:.3g}", overview.bound.value_or(0))});
  }
  return table;
}

/// Of each load and family, the setup that gave the most completions, and then the most logits.
void add_completions(const std::vector<Family>& families, Page& page) {
  Table table{{"one prompt under load", "family", "commonest completion", "requests", "completions",
               "distinct logits"},
              {},
              3};
  for (const Family& family : families) {
    std::map<std::string, std::pair<int64_t, Completions>> most;
    for (const auto& [result, measured] : family.members) {
      const ScenarioFigures figures = measured.scenario.value_or(ScenarioFigures{});
      const auto variety = [](const Completions& drawn) {
        return std::pair(drawn.distinct, drawn.distinct_logits);
      };
      if (figures.completions &&
          variety(*figures.completions) > variety(most[result.case_name].second)) {
        most[result.case_name] = {figures.requests, *figures.completions};
      }
    }
    for (const auto& [name, found] : most) {
      const auto& [requests, completions] = found;
      table.rows.push_back({name, family.name, completions.digest, with_commas(requests),
                            with_commas(completions.distinct),
                            with_commas(completions.distinct_logits)});
    }
  }
  if (!table.rows.empty()) {
    std::ranges::stable_sort(table.rows, {}, [](const auto& row) { return row.front(); });
    page.table(table);
  }
}

void add_variances(const Report& report, Page& page) {
  std::set<std::pair<std::string, std::string>> shown;
  for (const Result& result : report.results) {
    if (result.variance && shown.emplace(result.case_name, result.family).second) {
      page.paragraph(fmt::format("Known variance in {} on {}, since {}: {}", result.case_name,
                                 result.family, result.variance->date, result.variance->reason));
    }
  }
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
    page.paragraph(
        fmt::format("{} more failures are in the results.json that --out or --json gives.",
                    with_commas(unseen)));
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

std::string verdict_line(const Report& report) {
  const std::string shard =
      report.shard ? fmt::format(" (shard {}/{})", report.shard->index, report.shard->count) : "";
  return fmt::format("{}: {}{}", report.passed() ? "PASSED" : "FAILED", counts_line(report), shard);
}

std::string counts_line(const Report& report) {
  return fmt::format("{} passed, {} failed, {} skipped, in {}", report.count(Status::kPassed),
                     report.count(Status::kFailed), report.count(Status::kSkipped),
                     human_seconds(report.seconds));
}

Page summarise_briefly(const Report& report) {
  Page page;
  const std::vector<Family> families = families_of(report);
  if (report.command == "sweep") {
    add_sweep_tables(report, page);
  } else if (!families.empty()) {
    page.table(family_table(report, families));
    add_completions(families, page);
  }
  add_skips(report, page);
  for (const std::string& note : report.notes) {
    page.paragraph("Note: " + note);
  }
  return page;
}

Page summarise(const Report& report) {
  Page page = summarise_briefly(report);
  add_variances(report, page);
  add_failures(report, page);
  for (const std::string& problem : report.problems) {
    page.paragraph("Problem: " + problem);
  }
  return page;
}

}  // namespace lockstep
