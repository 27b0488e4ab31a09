#include "harness/run/run.h"

#include <algorithm>

#include "harness/cases/entry_writer.h"
#include "harness/golden/check.h"
#include "harness/run/workers.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

using Stores = std::map<std::filesystem::path, GoldenStore>;

/// A model takes far longer than an op; this only steers the progress bar.
double cost_of(const Case& subject) {
  return std::holds_alternative<ModelCase>(subject.question) ? 20 : 1;
}

void compare_with_goldens(const GoldenStore& store, bool kernel_forced, Outcome& outcome) {
  for (Result& result : outcome.results) {
    // A forced kernel changes which products the library sees, so its baselines do not apply.
    if (!result.measured || (kernel_forced && !result.measured->exact())) {
      continue;
    }
    const std::optional<std::string> environment = result.measured->environment;
    check_golden(store, environment ? outcome.libraries.at(*environment) : Facts{}, result);
    if (environment && !store.baselines.contains(*environment)) {
      outcome.notes.push_back(fmt::format(
          "{} is a new environment: it has no baselines, and is held to the bounds alone.",
          *environment));
    }
  }
}

/// An exact result fails by comparison with the first one, which its replay needs too.
void add_replays(const Case& subject, const RunOptions& options, Outcome& outcome) {
  const auto first_exact = std::ranges::find_if(outcome.results, [](const Result& result) {
    return result.measured && result.measured->exact();
  });
  for (Result& result : outcome.results) {
    if (result.status != Status::kFailed || !options.replay) {
      continue;
    }
    std::vector<std::string> setups = {result.setup.to_string()};
    if (result.reason.value_or("").starts_with("exact:")) {
      setups.insert(setups.begin(), first_exact->setup.to_string());
    }
    result.replay = options.replay(subject, setups);
  }
}

void add_problems(const std::vector<Case>& cases, const RunOptions& options, Report& report) {
  const int64_t unknown = std::ranges::count_if(report.results, [](const Result& result) {
    return result.measured && result.measured->golden && result.measured->golden->state == "new";
  });
  if (unknown > 0) {
    report.note(
        fmt::format("Bounded results with no baseline, held to the bounds alone: {}.", unknown));
  }
  const std::string& forced = options.context.forced_kernel;
  if (cases.empty()) {
    report.problems.emplace_back("there is no case to run, and a run of nothing does not pass");
  } else if (report.count(Status::kSkipped) == std::ssize(report.results)) {
    report.problems.emplace_back("every result was skipped, and a skip is not a pass");
  }
  if (!forced.empty() && (!report.kernels.contains(forced) || report.kernels.at(forced) == 0)) {
    report.problems.push_back(
        fmt::format("kernel {} never ran (`lockstep info --kernels` lists them)", forced));
  }
}

}  // namespace

Report run_cases(const std::vector<Case>& cases, const RunOptions& options) {
  const Stopwatch stopwatch;
  const auto golden_folder_of = [&](const Case& subject) {
    return options.goldens ? options.goldens(subject) : std::nullopt;
  };
  Stores stores;
  double total_cost = 0;
  for (const Case& subject : cases) {
    total_cost += cost_of(subject);
    if (const auto folder = golden_folder_of(subject); folder && !stores.contains(*folder)) {
      stores[*folder] = GoldenStore::read(*folder);
    }
  }

  Report report{.command = options.command, .seed = options.context.seed};
  if (!options.context.forced_kernel.empty()) {
    report.forced_kernel = options.context.forced_kernel;
  }
  for (const auto& [folder, store] : stores) {
    if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) {
      report.problems.push_back(
          fmt::format("the folder of goldens, {}, does not exist", folder.string()));
    }
  }
  Progress progress(options.command);
  double cost = 0;
  const auto on_setup = [&](const Case& subject, const std::string& setup, double share) {
    progress.update((cost + share * cost_of(subject)) / total_cost,
                    cases.size() > 1 ? subject.name : setup);
  };
  const auto on_outcome = [&](const Case& subject, Outcome outcome) {
    if (const auto folder = golden_folder_of(subject)) {
      compare_with_goldens(stores.at(*folder), !options.context.forced_kernel.empty(), outcome);
    }
    add_replays(subject, options, outcome);
    report.add(std::move(outcome));
    report.cases.push_back(write_entry(subject).text());
    cost += cost_of(subject);
  };
  run_in_workers(cases, options.context, options.required, {on_setup, on_outcome});

  add_problems(cases, options, report);
  report.seconds = stopwatch.seconds();
  return report;
}

}  // namespace lockstep
