// For each op of another engine: its precision, and the batch sizes at which its bits change.
#include <algorithm>
#include <set>

#include "engine/base/strings.h"
#include "harness/run/results/summary.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

struct OpFindings {
  std::set<std::string> precisions;
  std::set<int64_t> changes;
  std::set<std::string> failed;
  bool drifts = false;
  bool follows_threads = false;
};

/// A case's name has the type of its weights, or of its cache, after its op.
std::string type_in(const std::string& case_name) {
  const std::vector<std::string> parts = split(case_name, '/');
  return parts.size() > 1 && std::ranges::count(all_dtypes(), parts[1], &DTypeInfo::name) > 0
             ? parts[1]
             : "";
}

/// `members` are of one case.
void add_case(std::vector<const Family::Member*> members, OpFindings& findings) {
  std::ranges::stable_sort(
      members, {}, [](const Family::Member* member) { return member->result.setup.batch(); });
  std::map<std::string, std::string> by_threads;  // The first row at the batch size before.
  std::map<int64_t, std::string> by_batch;
  for (const Family::Member* member : members) {
    const auto& [result, measured] = *member;
    const std::string row = measured.first_row.value_or("");
    if (const std::string before = std::exchange(by_threads[result.setup.get("threads")], row);
        !before.empty() && before != row) {
      findings.changes.insert(result.setup.batch());
    }
    findings.follows_threads =
        findings.follows_threads ||
        by_batch.try_emplace(result.setup.batch(), measured.digest).first->second !=
            measured.digest;
    findings.drifts = findings.drifts || measured.drift.difference.differing > 0;
    if (const std::optional<std::string> precision =
            measured.bound.value_or(BoundScore{}).precision) {
      findings.precisions.insert(*precision);
    }
  }
}

std::string changes_text(const OpFindings& findings) {
  std::vector<std::string> parts =
      ranges_of(std::vector(findings.changes.begin(), findings.changes.end()));
  if (findings.follows_threads) {
    parts.emplace_back("with threads");
  }
  return !parts.empty() ? join(parts) : (findings.drifts ? "with a row's place" : "never");
}

/// Of the cases with the most batch sizes, since only they show where between two the bits change.
std::map<std::pair<std::string, std::string>, OpFindings> findings_of(const Report& report,
                                                                      const Family& family) {
  std::map<std::pair<std::string, std::string>,
           std::map<std::string, std::vector<const Family::Member*>>>
      cases;
  for (const Family::Member& member : family.members) {
    if (const Result& result = member.result; member.measured.first_row) {
      cases[{result.subject, type_in(result.case_name)}][result.case_name].push_back(&member);
    }
  }
  std::map<std::pair<std::string, std::string>, OpFindings> all;
  for (const auto& [key, by_case] : cases) {
    const size_t most = std::ranges::max_element(by_case, {}, [](const auto& one) {
                          return one.second.size();
                        })->second.size();
    for (const auto& [name, members] : by_case) {
      const std::set<int64_t> before = all[key].changes;
      add_case(members, all[key]);
      all[key].changes = members.size() < most ? before : all[key].changes;
    }
  }
  for (const Result& result : report.results) {
    const auto found = all.find({result.subject, type_in(result.case_name)});
    if (result.family == family.name && result.status == Status::kFailed && found != all.end()) {
      found->second.failed.insert(result.case_name);
    }
  }
  return all;
}

}  // namespace

void add_op_tables(const Report& report, Page& page) {
  for (const Family& family : families_of(report)) {
    Table table{{"op", "types", "precision", "bits change at batch", "cases that fail"}, {}, 4};
    for (const auto& [key, findings] : findings_of(report, family)) {
      const std::vector<std::string> row = {
          key.first, key.second, join({findings.precisions.begin(), findings.precisions.end()}),
          changes_text(findings),
          findings.failed.empty() ? "" : std::to_string(findings.failed.size())};
      const auto alike =
          std::ranges::find_if(table.rows, [&](const std::vector<std::string>& known) {
            return known[0] == row[0] && known[2] == row[2] && known[3] == row[3] &&
                   known[4].empty() && row[4].empty();
          });
      if (alike == table.rows.end()) {
        table.rows.push_back(row);
      } else {
        (*alike)[1] += ((*alike)[1].empty() ? "" : " ") + row[1];
      }
    }
    if (!table.rows.empty()) {
      page.heading("The ops of " + family.name);
      page.table(table);
    }
  }
}

}  // namespace lockstep
