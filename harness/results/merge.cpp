#include "harness/results/merge.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/results/folder.h"
#include "harness/support/ranges.h"

namespace lockstep {
namespace {

struct Part {
  std::string folder;
  Report report;
  Shard shard;
};

Part read_part(const std::filesystem::path& folder) {
  Report report = read_finished(folder);
  if (!report.shard) {
    refuse("{}: these are the results of a whole run, not of a --shard", folder.string());
  }
  Shard shard = *report.shard;
  return {folder, std::move(report), std::move(shard)};
}

void check_match(const Part& first, const Part& other) {
  const auto expect_same = [&](std::string_view what, const auto& ours, const auto& theirs) {
    if (ours != theirs) {
      refuse("{} and {} are not shards of one run: their {} differs ({} and {})", first.folder,
             other.folder, what, ours, theirs);
    }
  };
  expect_same("number of shards", first.shard.count, other.shard.count);
  expect_same("command", first.report.command, other.report.command);
  expect_same("label", first.report.label.value_or("none"), other.report.label.value_or("none"));
  expect_same("seed", first.report.seed, other.report.seed);
  expect_same("build of Lockstep", first.report.environment.build, other.report.environment.build);
  expect_same("choice of cases, setups or goldens", first.shard.plan, other.shard.plan);
}

/// Sorts them too.
void check_complete(std::vector<Part>& parts) {
  const int64_t count = parts.front().shard.count;
  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.shard.index; });
  const auto index_of = [](const Part& part) { return part.shard.index; };
  if (const auto twice = std::ranges::adjacent_find(parts, {}, index_of); twice != parts.end()) {
    refuse("{} and {} are both shard {}/{}", twice->folder, (twice + 1)->folder, twice->shard.index,
           count);
  }
  std::vector<int64_t> missing;
  for (int64_t index = 1; index <= std::min(count, kMostShards); ++index) {
    if (!std::ranges::binary_search(parts, index, {}, index_of)) {
      missing.push_back(index);
    }
  }
  if (!missing.empty()) {
    refuse("of {} shards, these are missing: {}", count, join(ranges_of(missing)));
  }
}

/// Each case goes back to its place in the whole run.
void join_cases(std::vector<Part>& parts, Report& whole) {
  std::map<int64_t, CaseRecord> cases;
  std::map<std::string, Outcome> outcomes;
  for (Part& part : parts) {
    if (part.shard.cases.size() != part.report.cases.size()) {
      refuse("{}: it holds {} of its shard's {} cases", part.folder, part.report.cases.size(),
             part.shard.cases.size());
    }
    for (size_t index = 0; index < part.shard.cases.size(); ++index) {
      cases.emplace(part.shard.cases[index], part.report.cases[index]);
    }
    for (Result& result : part.report.results) {
      outcomes[result.case_name].results.push_back(std::move(result));
    }
  }
  if (std::ssize(cases) != parts.front().shard.total) {
    refuse("the shards hold {} of the run's {} cases", cases.size(), parts.front().shard.total);
  }
  for (const auto& [place, record] : cases) {
    if (!outcomes.contains(record.name)) {
      refuse("no shard has a result of the case {}", printable(record.name));
    }
    whole.cases.push_back(record);
    whole.add(std::move(outcomes.at(record.name)));
  }
}

/// All but the cases and results, and what a run concludes from those.
void join_rest(Part& part, Report& whole) {
  Report& report = part.report;
  report.withdraw_conclusions();
  whole.date = std::max(whole.date, report.date);
  whole.seconds += report.seconds;
  whole.libraries.merge(report.libraries);
  for (const auto& [kernel, count] : report.kernels) {
    whole.kernels.try_emplace(kernel, 0);
  }
  for (const std::string& note : report.notes) {
    whole.note(note);
  }
  for (const std::string& problem : report.problems) {
    if (std::ranges::count(whole.problems, problem) == 0) {
      whole.problems.push_back(problem);
    }
  }
  const Environment& machine = report.environment;
  whole.machines.push_back({part.shard.index, machine.processor, machine.system, machine.cores});
  if (machine.processor != whole.environment.processor) {
    whole.note("The shards ran on different processors; `machines` in results.json lists them.");
  }
}

}  // namespace

Report merge_shards(const std::vector<std::filesystem::path>& folders) {
  std::vector<Part> parts;
  for (const std::filesystem::path& folder : folders) {
    parts.push_back(read_part(folder));
    check_match(parts.front(), parts.back());
  }
  check_complete(parts);
  const Report& first = parts.front().report;
  Report whole{.command = first.command,
               .seed = first.seed,
               .forced_kernel = first.forced_kernel,
               .label = first.label,
               .directory = first.directory,
               .environment = first.environment};
  for (Part& part : parts) {
    join_rest(part, whole);
  }
  join_cases(parts, whole);
  whole.conclude();
  return whole;
}

}  // namespace lockstep
