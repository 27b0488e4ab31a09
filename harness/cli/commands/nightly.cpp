#include <algorithm>

#include "engine/base/file.h"
#include "harness/cases/suite.h"
#include "harness/cli/case_flags.h"
#include "harness/cli/change_flags.h"
#include "harness/cli/publish.h"
#include "harness/cli/run_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/history/changes_json.h"
#include "harness/history/changes_text.h"
#include "harness/history/explain_failures.h"
#include "harness/history/night.h"
#include "harness/results/folder.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsualSuite = "nightly";
constexpr int64_t kUsualExplanations = 100;

/// All that the flags say of publishing, read before the work so that a bad one costs no night.
struct Publishing {
  explicit Publishing(const Arguments& arguments)
      : rules(change_rules(arguments)),
        keep(arguments.count("--keep", 0)),
        explaining{&registry(), arguments.program(), patience(arguments),
                   arguments.count("--max-explanations", kUsualExplanations, 0)} {
    rules.trust_baselines = true;
  }

  ChangeRules rules;
  int64_t keep;
  FailureExplaining explaining;
};

void refuse_with(const Arguments& arguments, const std::string& mode, const Flags& flags,
                 std::string_view why) {
  for (const Flag& flag : flags) {
    if (arguments.has(flag.name) && flag.name != "--timeout") {
      refuse("{} does not go with {}, which {}", flag.name, mode, why);
    }
  }
}

Flags history_flags() {
  const Flags own = {
      {"--history", "", "DIR", "The earlier nights, to which this one is added"},
      {"--from", "", "DIR", "Runs nothing, and makes a night of these results, as of `merge`"},
      {"--keep", "", "N", "Removes all but the last N nights, and any that a regression needs"}};
  return own + change_flags();
}

RunPlan plan_night(const Arguments& arguments) {
  RunOptions options = with_run_flags(arguments, case_options(arguments));
  options.command = "nightly";
  options.context.bad_case_fails = true;
  const bool every_core = !arguments.has("--blas-core") && !arguments.has("--setup");
  const std::vector<Case> cases = selected_cases(arguments, kUsualSuite, every_core);
  if (cases.empty()) {
    refuse("there is no case to run, and a run of nothing is no night");
  }
  for (const Case& subject : cases) {
    if (options.context.seed == 0 && !options.goldens(subject)) {
      refuse("{}: give --golden DIR; `golden update` stores the references of your own cases there",
             subject.file.string());
    }
  }
  return {cases, options};
}

void add_label(const Arguments& arguments, Report& report) {
  if (arguments.has("--label")) {
    report.label = arguments.text("--label");
  }
}

/// A shard explains its own failures, since the machine that merges may lack its GPU or library.
Exit run_shard(const Arguments& arguments) {
  outdate_shard(arguments);
  refuse_with(arguments, "--shard", history_flags(), "is merged before it becomes a night");
  if (!arguments.has("--out")) {
    refuse("--shard needs --out, a folder for `merge` to read");
  }
  const Publishing publishing(arguments);
  const RunPlan plan = plan_night(arguments);
  const std::unique_ptr<Journal> journal = open_journal(arguments, plan);
  Report report = run_with_notes(plan, journal.get());
  add_label(arguments, report);
  explain_failures(report, journal->folder(), publishing.explaining);
  return publish(arguments, report, journal.get());
}

std::set<std::string> nights_needed(const Changes& changes) {
  std::set<std::string> names;
  std::ranges::transform(changes.holds, std::inserter(names, names.end()), &Hold::night);
  return names;
}

/// A night that ends early must not leave the last one's verdict for a CI job to publish.
void clear_copy(const Arguments& arguments) {
  const fs::path folder = arguments.text("--out");
  prepare_output(arguments);
  std::error_code ignored;
  if (fs::exists(folder / "changes.json", ignored) && arguments.has("--out") &&
      !fs::equivalent(folder, arguments.text("--from"), ignored)) {
    remove_outdated(folder);
    for (const char* name : {"junit.xml", "summary.md", "results.json"}) {
      fs::remove(folder / name, ignored);
    }
  }
}

/// After a `merge` that refused, its folder still has yesterday's results.
void refuse_if_published(const History& history, const Report& report) {
  const std::vector<std::string> nights = history.nights();
  Report last;
  try {
    last = nights.empty() ? last : read_finished(history.folder() / nights.back());
  } catch (const InputError&) {
    return;  // The night's verdict says so.
  }
  if (last.date == report.date && last.seconds == report.seconds) {
    refuse("--from: these results, of {}, are the night {} already", report.date, nights.back());
  }
}

Exit publish_night(const Arguments& arguments, Publishing publishing, const History& history,
                   Journal& claimed, Report report) {
  add_label(arguments, report);
  if (const std::vector<std::string> nights = history.nights(); !nights.empty()) {
    publishing.explaining.earlier = history.folder() / nights.back();
  }
  explain_failures(report, claimed.folder(), publishing.explaining);

  // From here on one writer at a time: each night is judged against the one that it follows.
  const FileLock turn = history.lock();
  Changes changes = judge_night(history, report, publishing.rules);
  changes.after.name = history.next_name();
  write_night(report, changes, claimed.folder());
  history.add(claimed, changes.after.name);
  if (publishing.keep > 0) {
    history.prune(publishing.keep, nights_needed(changes));
  }
  fmt::print("{}", arguments.has("--json")
                       ? changes_json(changes)
                       : fmt::format("{}\n{}\n", summarise_night(report, changes).text(),
                                     verdict_line(changes)));
  const fs::path night = history.folder() / changes.after.name;
  const auto copy_out = [&] {
    if (arguments.has("--out")) {
      remove_outdated(arguments.text("--out"));
      copy_files(night, arguments.text("--out"));
    }
  };
  copy_out();  // The summary is wanted even if the pages cannot be drawn.
  const Exit status =
      publish_page(arguments, history.folder(), changes.passed() ? kHeld : kCheckFailed, night);
  copy_out();
  return status;
}

Report results_from(const Arguments& arguments) {
  refuse_with(arguments, "--from", run_flags(kUsualSuite), "runs nothing");
  Report report = read_finished(arguments.text("--from"));
  if (report.shard && report.shard->count > 1) {
    refuse("--from: {} is one shard of {}; `merge` them first", arguments.text("--from"),
           report.shard->count);
  }
  return report;
}

Exit nightly(const Arguments& arguments) {
  if (arguments.has("--shard")) {
    return run_shard(arguments);
  }
  if (!arguments.has("--history")) {
    refuse("give --history DIR, the folder that keeps the nights");
  }
  clear_copy(arguments);
  const Publishing publishing(arguments);
  const std::optional<Report> given =
      arguments.has("--from") ? std::optional(results_from(arguments)) : std::nullopt;
  const std::optional<RunPlan> plan = given ? std::nullopt : std::optional(plan_night(arguments));
  const History history =
      with_context("--history", [&] { return History(arguments.text("--history")); });
  if (std::error_code ignored; fs::equivalent(history.folder(), arguments.text("--out"), ignored)) {
    refuse("--out must be another folder than --history");
  }
  if (given) {
    refuse_if_published(history, *given);
  }
  const std::unique_ptr<Journal> claimed =
      history.claim(plan ? plan->identity() : "given", arguments.has("--resume"));
  if (plan) {
    return publish_night(arguments, publishing, history, *claimed,
                         run_with_notes(*plan, claimed.get()));
  }
  copy_explanations(*given, arguments.text("--from"), claimed->folder());
  return publish_night(arguments, publishing, history, *claimed, *given);
}

}  // namespace

Command nightly_command() {
  const Flags own = {
      {"--out", "-o", "DIR", "Gets a copy of the night, or the results of a shard"},
      {"--json", "", "", "Prints changes.json instead of the summary; for a shard, results.json"},
      {"--label", "", "TEXT", "Names the night in the reports, as by its commit"},
      {"--max-explanations", "", "N",
       fmt::format("Explains at most this many failures (default: {})", kUsualExplanations)}};
  return {"nightly", "Run cases, compare with earlier nights, explain new failures, and report",
          "lockstep nightly quick --filter matmul/f32 --history nights",
          history_flags() + own + run_flags(kUsualSuite), nightly};
}

}  // namespace lockstep::cli
