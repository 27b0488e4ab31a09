#include "harness/run/run.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>

#include "engine/base/strings.h"
#include "harness/run/cases/case.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/golden/golden.h"
#include "harness/run/results/folder.h"
#include "harness/run/results/json.h"
#include "harness/run/results/result.h"
#include "harness/run/runner.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/process.h"
#include "harness/support/progress.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

std::string hash_mismatches(const Case& test_case, const Measurements& measured) {
  std::vector<std::string> failures;
  for (const auto& [which, hash] : hashes_of(measured)) {
    if (test_case.hashes.contains(which) && test_case.hashes.at(which) != hash) {
      failures.push_back(fmt::format("the hash of the {} is {}, but {} was frozen", which, hash,
                                     printable(test_case.hashes.at(which))));
    }
  }
  return failures.empty() ? "" : join(failures, "; ") + "; `golden update --reason` accepts that";
}

/// `frozen`: the model and the tokens have the case's hashes. `limit`: the drift is within its
/// limits.
void check_hashes_and_limits(const Case& test_case, Result& result) {
  if (!result.measured) {
    return;
  }
  const Measurements& measured = *result.measured;
  const Levels levels = levels_of(measured);
  const std::string against = measured.drift.against;
  if (!test_case.hashes.empty()) {
    result.check(CheckKind::kFrozen, hash_mismatches(test_case, measured));
  }
  bool limited = false;
  std::vector<std::string> failures;
  for (const auto& [figure, limit] : test_case.limits) {
    const auto level = levels.find(figure);
    limited = limited || level != levels.end();
    if (level != levels.end() && level->second > limit) {
      failures.push_back(fmt::format("{} is {}, over the limit of {}", figure,
                                     level_text(figure, level->second), limit));
    }
  }
  if (limited) {
    result.check(
        CheckKind::kLimit,
        failures.empty() ? "" : fmt::format("against {}, {}", against, join(failures, "; ")));
  }
}

/// The facts of the libraries and the devices that the results' families would use now.
std::set<Facts> facts_now(std::span<const Journal::Entry> entries, const RunContext& context) {
  Engines engines(context.engine_options());
  std::set<Facts> facts;
  std::set<std::string> families;
  for (const Journal::Entry& entry : entries) {
    for (const Result& result : entry.outcome.results) {
      if (!result.measured || !families.insert(result.family).second) {
        continue;
      }
      const std::shared_ptr<Engine> engine = engines.open(result.setup);
      facts.insert(engine->description().environment_facts);
      for (const auto& [key, device] : engine->description().devices) {
        facts.insert(device);
      }
    }
  }
  return facts;
}

/// False if a library, a driver or a device that they ran on has been replaced since.
bool same_libraries(std::span<const Journal::Entry> entries, const RunContext& context) {
  const auto check = [&](int /*descriptor*/) {
    try {
      const std::set<Facts> now = facts_now(entries, context);
      const auto is_current = [&](const Journal::Entry& entry) {
        return std::ranges::all_of(entry.outcome.libraries, [&](const auto& library) {
          return now.contains(library.second);
        });
      };
      return std::ranges::all_of(entries, is_current) ? EXIT_SUCCESS : EXIT_FAILURE;
    } catch (const std::exception&) {
      return EXIT_FAILURE;
    }
  };
  // Only a child may load a library.
  return run_forked(
             check, [](const std::string& /*line*/) {}, context.timeout)
      .ok();
}

struct WorkerEvents {
  /// A case has begun a setup, and has `share` of its work behind it.
  std::function<void(const Case&, const std::string& setup, double share)> on_setup;
  std::function<void(const Case&, Outcome)> on_outcome;
};

/// A worker sends lines: one of these letters, then JSON.
enum Message : char { kSetup = 'S', kOutcome = 'O', kBadInput = 'B', kMissing = 'M' };

void send(int descriptor, Message kind, const Json& json) {
  write_line(descriptor, static_cast<char>(kind) + json_line(json));
}

Outcome single_result(const Case& test_case, const Setup& setup, Status status,
                      const std::string& reason) {
  return {{{test_case.name, test_case.subject(), setup, setup.family(), status, reason}}};
}

std::string cause_of(const ExitStatus& status, int64_t timeout) {
  return status.hung
             ? fmt::format("hang: the worker finished no step in {} s, and was killed", timeout)
             : "crash: the worker ended with " + status.describe();
}

Setup first_setup(const Case& test_case) {
  return test_case.grids.front().points().front().setup;
}

/// A case that cannot start gives one result that says why.
Outcome outcome_of(const Case& test_case, const RunContext& context, Engines& engines) {
  try {
    return run_case(test_case, context, engines);
  } catch (const InputError& error) {
    if (context.bad_case_fails) {
      return single_result(test_case, first_setup(test_case), Status::kFailed, error.what());
    }
    if (test_case.file.empty()) {
      throw;
    }
    refuse("{}: case {}: {}", test_case.file.string(), test_case.name, error.what());
  } catch (const Unavailable& error) {
    return single_result(test_case, first_setup(test_case), Status::kSkipped, error.what());
  } catch (const std::bad_alloc&) {
    Outcome outcome = single_result(test_case, first_setup(test_case), Status::kSkipped,
                                    "the machine ran out of memory");
    outcome.results.front().incomplete = true;
    return outcome;
  } catch (const std::exception& error) {
    return single_result(test_case, first_setup(test_case), Status::kFailed, error.what());
  }
}

/// Throws Unavailable if the machine lacks it.
void require(const Setup& setup, Engines& engines) {
  try {
    engines.open(setup);
  } catch (const EngineFailure&) {
    return;  // It is there, and its results will show this.
  } catch (const Unavailable& error) {
    throw Unavailable(fmt::format("{} {} is required, but {}", setup.choices().front().first,
                                  setup.family(), error.what()));
  }
}

int work(int descriptor, std::span<const Case> cases, RunContext context,
         const std::vector<Setup>& required) {
  context.on_setup = [&](const Setup& setup, double share) {
    send(descriptor, kSetup, {{"setup", setup.to_string()}, {"share", share}});
  };
  try {
    Engines engines(context.engine_options());
    for (const Setup& setup : required) {
      require(setup, engines);
    }
    for (const Case& test_case : cases) {
      send(descriptor, kOutcome, pack_outcome(outcome_of(test_case, context, engines)));
    }
  } catch (const InputError& error) {
    send(descriptor, kBadInput, error.what());
  } catch (const Unavailable& error) {
    send(descriptor, kMissing, error.what());
  }
  return EXIT_SUCCESS;
}

/// Runs the cases in a worker process. A setup that crashes or hangs is reported, and a new worker
/// goes on. The caller loads no library and starts no thread, so it is always safe to fork. Throws
/// an InputError for a case that is bad input, and Unavailable for a missing `required` backend.
void run_in_workers(std::span<const Case> cases, RunContext context,
                    const std::vector<Setup>& required, const WorkerEvents& events) {
  std::string running;  // The setup.

  const auto finish_case = [&](Outcome outcome) {
    events.on_outcome(cases.front(), std::move(outcome));
    cases = cases.subspan(1);
    running.clear();
  };
  const auto receive = [&](const std::string& line) {
    if (line[0] == kOutcome) {
      finish_case(unpack_outcome(JsonValue::parse(line.substr(1), "a worker's results")));
      return;
    }
    const JsonValue message = JsonValue::parse(line.substr(1), "a worker's message");
    if (line[0] == kBadInput) {
      throw InputError(message.text());
    }
    if (line[0] == kMissing) {
      throw Unavailable(message.text());
    }
    running = message["setup"].text();
    events.on_setup(cases.front(), running, message["share"].real());
  };
  do {
    const ExitStatus status =
        run_forked([&](int descriptor) { return work(descriptor, cases, context, required); },
                   receive, context.timeout);
    if (cases.empty()) {
      return;
    }
    const Setup setup = running.empty() ? first_setup(cases.front()) : Setup::parse(running);
    Outcome crash =
        single_result(cases.front(), setup, Status::kFailed, cause_of(status, context.timeout));
    if (status.hung) {
      context.hangs[setup.family()].insert(cases.front().name);
    }
    if (running.empty()) {
      finish_case(std::move(crash));
    } else {
      context.crashes.push_back(crash.results.front());  // The case starts again without it.
      running.clear();
    }
  } while (!cases.empty());
}

void compare_with_goldens(const Case& test_case, const GoldenStore& store,
                          const RunOptions& options, Outcome& outcome) {
  const bool kernel_forced = !options.context.forced_kernel.empty();
  for (Result& result : outcome.results) {
    // A forced kernel changes which products the library sees, so its baselines do not apply.
    if (!result.measured || (kernel_forced && !result.measured->exact())) {
      continue;
    }
    const std::optional<std::string> environment = result.measured->environment;
    check_golden(store, !test_case.hashes.empty(),
                 environment ? outcome.libraries.at(*environment) : Facts{}, result);
    if (environment && !store.baselines.contains(*environment) &&
        result.setup.get("blas-core").empty()) {
      outcome.notes.push_back(
          fmt::format("{} is a new environment: it has no baselines.", *environment));
    }
  }
  if (!test_case.limits.empty()) {
    check_growth(growth_limit(test_case), options.strict, outcome.results);
  }
  for (Result& result : outcome.results) {
    apply_variance(store, growth_limit(test_case), result);
  }
}

/// An exact result fails by comparison with the first one, and a limit by comparison with the
/// family's smallest batch. The replay needs that setup too.
void add_replays(const Case& test_case, const RunOptions& options, Outcome& outcome) {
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
    result.set_replay(options.replay(test_case, setups));
  }
}

void mark_not_compared(const Case& test_case, bool has_goldens, std::vector<Result>& results) {
  const int64_t ran = std::ranges::count_if(
      results, [](const Result& result) { return result.measured.has_value(); });
  for (Result& result : results) {
    if (result.status != Status::kPassed || !result.measured) {
      continue;
    }
    const Measurements& measured = *result.measured;
    const GoldenState golden = measured.golden.value_or(GoldenState{});
    if (golden.state == GoldenStatus::kNew && !golden.movement) {
      result.not_compared = "there is no baseline for their environment and setup";
    } else if (!has_goldens && ran == 1 && !measured.bound && !measured.reference &&
               !test_case.is_scenario()) {
      result.not_compared = "Lockstep cannot run the model, and there is no second setup";
    }
  }
}

/// Makes the checks that need no worker, and adds the case to the report.
void add_case(const RunPlan& plan, Journal::Entry entry, Report& report) {
  const Case& test_case = plan.cases().at(report.cases.size());
  for (Result& result : entry.outcome.results) {
    check_hashes_and_limits(test_case, result);
  }
  if (const GoldenStore* store = plan.goldens_of(test_case)) {
    compare_with_goldens(test_case, *store, plan.options(), entry.outcome);
  }
  mark_not_compared(test_case, plan.goldens_of(test_case) != nullptr, entry.outcome.results);
  add_replays(test_case, plan.options(), entry.outcome);
  report.add(std::move(entry.outcome));
  CaseRecord record{test_case.name, json_line(write_entry(test_case)), entry.seconds};
  if (test_case.limits.contains("growth")) {
    record.growth_limit = growth_limit(test_case);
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
    if (!is_folder(folder)) {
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
  const auto on_setup = [&](const Case& test_case, const std::string& setup, double share) {
    progress.update((cost + share * costs[&test_case - left.data()]) / total_cost,
                    plan.cases().size() > 1 ? test_case.name : setup);
  };
  const auto on_outcome = [&](const Case& test_case, Outcome outcome) {
    Journal::Entry entry{std::exchange(stopwatch, {}).seconds(), std::move(outcome)};
    if (journal != nullptr) {
      journal->append(entry);
    }
    add_case(plan, std::move(entry), report);
    cost += costs[&test_case - left.data()];
  };
  run_in_workers(left, options.context, options.required, {on_setup, on_outcome});

  report.date = utc_now();
  report.conclude();
  if (const int64_t count = report.count_not_compared() + report.count(Status::kSkipped);
      options.strict && count > 0) {
    report.problems.push_back(
        fmt::format("--strict: {} skipped or not compared", counted(count, "result")));
  }
  return report;
}

}  // namespace lockstep
