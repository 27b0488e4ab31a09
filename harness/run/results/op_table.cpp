// For each op of another engine: its precision, and the batch sizes at which its bits change.
#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/run/results/summary.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

struct OpFindings {
  std::set<std::string> precisions;
  std::set<std::pair<int64_t, int64_t>> changes;  ///< Neighbouring batch sizes that differ.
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
  std::map<std::string, std::pair<int64_t, std::string>> before;  // By the number of threads.
  std::map<int64_t, std::string> by_batch;
  for (const Family::Member* member : members) {
    const auto& [result, measured] = *member;
    const std::string row = measured.first_row.value_or("");
    const int64_t batch = result.setup.batch();
    const auto [smaller, its_row] =
        std::exchange(before[result.setup.get("threads")], {batch, row});
    if (smaller > 0 && its_row != row) {
      findings.changes.emplace(smaller, batch);
    }
    findings.follows_threads =
        findings.follows_threads ||
        by_batch.try_emplace(batch, measured.digest).first->second != measured.digest;
    findings.drifts = findings.drifts || measured.drift.difference.differing > 0;
    if (const std::optional<std::string> precision =
            measured.bound.value_or(BoundScore{}).precision) {
      findings.precisions.insert(*precision);
    }
  }
}

std::string changes_text(const OpFindings& findings) {
  std::vector<int64_t> exact;
  std::vector<std::string> parts;
  for (const std::pair<int64_t, int64_t>& change : findings.changes) {
    const bool has_narrower = std::ranges::any_of(findings.changes, [&](const auto& other) {
      return other != change && other.first >= change.first && other.second <= change.second;
    });
    if (change.second == change.first + 1) {
      exact.push_back(change.second);
    } else if (!has_narrower) {
      parts.push_back(fmt::format("between {} and {}", change.first, change.second));
    }
  }
  std::ranges::copy(ranges_of(exact), std::inserter(parts, parts.begin()));
  if (findings.follows_threads) {
    parts.emplace_back("with threads");
  }
  return !parts.empty() ? join(parts) : (findings.drifts ? "in some rows" : "never");
}

/// By op and type.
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
    for (const auto& [name, members] : by_case) {
      add_case(members, all[key]);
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

/// Each build of llama.cpp against the first, under the same setup.
void add_changed_bits(const Report& report, Page& page) {
  std::map<std::pair<std::string, std::string>, const Result*> firsts;
  std::map<std::array<std::string, 3>, std::map<std::string, bool>> cases;
  for (const Result& result : report.results) {
    if (!result.measured || !result.measured->first_row) {
      continue;
    }
    const Result* first =
        firsts
            .try_emplace({result.case_name, result.setup.without("llama-build").to_string()},
                         &result)
            .first->second;
    if (first != &result) {
      bool& changed =
          cases[{result.family, result.subject, type_in(result.case_name)}][result.case_name];
      changed =
          changed || first->measured.value_or(Measurements{}).digest != result.measured->digest;
    }
  }
  Table table{{"family", "op", "type", "cases with other bits"}, {}, 3};
  for (const auto& [key, by_case] : cases) {
    if (const int64_t changed =
            std::ranges::count_if(by_case, [](const auto& one) { return one.second; });
        changed > 0) {
      table.rows.push_back(
          {key[0], key[1], key[2], fmt::format("{} of {}", changed, by_case.size())});
    }
  }
  if (!cases.empty()) {
    page.heading("Against the first build");
    table.rows.empty() ? page.paragraph("Every op has the same bits.") : page.table(table);
  }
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
      std::set<int64_t> tried;
      for (const Family::Member& member : family.members) {
        tried.insert(member.result.setup.batch());
      }
      page.paragraph(fmt::format("Each case ran at some of these batch sizes: {}.",
                                 join(ranges_of(std::vector(tried.begin(), tried.end())))));
    }
  }
  add_changed_bits(report, page);
}

}  // namespace lockstep
