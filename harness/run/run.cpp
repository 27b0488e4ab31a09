#include "harness/run/run.h"

#include <algorithm>
#include <numeric>

#include "harness/cases/entry_writer.h"
#include "harness/golden/check.h"
#include "harness/golden/variance.h"
#include "harness/results/journal.h"
#include "harness/run/cost.h"
#include "harness/run/demands.h"
#include "harness/run/resume.h"
#include "harness/run/workers.h"
#include "harness/support/progress.h"
#include "harness/support/stamps.h"

namespace lockstep {
namespace {

void compare_with_goldens(const Case& subject, const GoldenStore& store, bool kernel_forced,
                          Outcome& outcome) {
  for (Result& result : outcome.results) {
    // A forced kernel changes which products the library sees, so its baselines do not apply.
    if (!result.measured || (kernel_forced && !result.measured->exact())) {
      continue;
    }
    const std::optional<std::string> environment = result.measured->environment;
    check_golden(store, environment ? outcome.libraries.at(*environment) : Facts{}, result);
    if (environment && !store.baselines.contains(*environment) &&
        result.setup.get("blas-core").empty()) {
      outcome.notes.push_back(
          fmt::format("{} is a new environment: it has no baselines.", *environment));
    }
  }
  if (!subject.limits.empty()) {
    check_growth(growth_limit(subject), outcome.results);
  }
  for (Result& result : outcome.results) {
    apply_variance(store, growth_limit(subject), result);
  }
}

/// An exact result fails by comparison with the first one, and a limit by comparison with the
/// family's smallest batch. The replay needs that setup too.
void add_replays(const Case& subject, const RunOptions& options, Outcome& outcome) {
  for (Result& result : outcome.results) {
    if (result.status != Status::kFailed || !options.replay) {
      continue;
    }
    std::vector<std::string> setups = {result.setup.to_string()};
    const std::set<CheckKind> failed = result.failed_checks();
    if (failed.contains(CheckKind::kExact)) {
      const auto first_exact = std::ranges::find_if(outcome.results, [&](const Result& other) {
        return other.measured && other.measured->exact() &&
               other.setup.program() == result.setup.program();
      });
      setups.insert(setups.begin(), first_exact->setup.to_string());
    } else if (result.measured && result.measured->drift.against != setups.front() &&
               (failed.contains(CheckKind::kLimit) || failed.contains(CheckKind::kGrowth) ||
                failed.contains(CheckKind::kVariance))) {
      setups.insert(setups.begin(), result.measured->drift.against);
    }
    result.replay = options.replay(subject, setups);
  }
}

/// Makes the checks that need no worker, and adds the case to the report.
void add_case(const RunPlan& plan, Journal::Entry entry, Report& report) {
  const Case& subject = plan.cases().at(report.cases.size());
  for (Result& result : entry.outcome.results) {
    check_demands(subject, result);
  }
  if (const GoldenStore* store = plan.goldens_of(subject)) {
    compare_with_goldens(subject, *store, report.forced_kernel.has_value(), entry.outcome);
  }
  add_replays(subject, plan.options(), entry.outcome);
  report.add(std::move(entry.outcome));
  CaseRecord record{subject.name, json_line(write_entry(subject)), entry.seconds};
  if (subject.limits.contains("growth")) {
    record.growth_limit = growth_limit(subject);
  }
  report.cases.push_back(std::move(record));
  report.seconds += entry.seconds;
}

Report blank_report(const RunPlan& plan) {
  const RunOptions& options = plan.options();
  Report report{.command = options.command,
                .seed = options.context.seed,
                .directory = std::filesystem::current_path(),
                .environment = Environment::here(),
                .shard = options.shard};
  if (!options.context.forced_kernel.empty()) {
    report.forced_kernel = options.context.forced_kernel;
  }
  for (const std::filesystem::path& folder : plan.golden_folders()) {
    if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) {
      report.problems.push_back(
          fmt::format("the folder of goldens, {}, does not exist", folder.string()));
    }
  }
  return report;
}

void resume(const RunPlan& plan, Journal& journal, Report& report) {
  std::vector<Journal::Entry> entries = journal.take_resumed();
  if (!entries.empty() && !same_libraries(entries, plan.options().context)) {
    journal.restart();
    report.note(
        "A library or a device has changed since the interruption, so all cases ran again.");
    return;
  }
  for (Journal::Entry& entry : entries) {
    add_case(plan, std::move(entry), report);
  }
  if (!report.cases.empty()) {
    report.note(fmt::format("Resumed: {} of {} cases had finished before an interruption.",
                            report.cases.size(), plan.cases().size()));
  }
}

}  // namespace

Report run_plan(const RunPlan& plan, Journal* journal) {
  const RunOptions& options = plan.options();
  Report report = blank_report(plan);
  if (journal != nullptr) {
    resume(plan, *journal, report);
  }
  const std::span<const Case> left = std::span(plan.cases()).subspan(report.cases.size());
  std::vector<double> costs(left.size());
  std::ranges::transform(left, costs.begin(), cost_of);
  const double total_cost = std::accumulate(costs.begin(), costs.end(), 1e-9);

  Progress progress(options.command);
  Stopwatch stopwatch;
  double cost = 0;
  const auto on_setup = [&](const Case& subject, const std::string& setup, double share) {
    progress.update((cost + share * costs[&subject - left.data()]) / total_cost,
                    plan.cases().size() > 1 ? subject.name : setup);
  };
  const auto on_outcome = [&](const Case& subject, Outcome outcome) {
    Journal::Entry entry{std::exchange(stopwatch, {}).seconds(), std::move(outcome)};
    if (journal != nullptr) {
      journal->append(entry);
    }
    add_case(plan, std::move(entry), report);
    cost += costs[&subject - left.data()];
  };
  run_in_workers(left, options.context, options.required, {on_setup, on_outcome});

  report.date = utc_now();
  report.conclude();
  return report;
}

}  // namespace lockstep
