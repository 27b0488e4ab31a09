// `nightly` and `diff`.
#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/cli/command.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/history/changes.h"
#include "harness/history/history.h"
#include "harness/run/cases/case.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/folder.h"
#include "harness/support/files.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// A failed check is not among them: only a golden or a known variance answers that.
void allow(const std::string& word, ChangeRules& rules) {
  std::vector<std::string> names;
  for (const ChangeKind kind :
       {ChangeKind::kDriftGrew, ChangeKind::kCoverageLost, ChangeKind::kBitsMoved}) {
    if (names.emplace_back(name_of(kind)) == word) {
      rules.allowed.insert(kind);
      return;
    }
  }
  if (names.emplace_back("processor") != word) {
    refuse_unknown("kind of change", word, names);
  }
  rules.allow_processor = true;
}

/// --max-growth and --allow.
Flags change_flags() {
  return {{"--max-growth", "", "X",
           fmt::format("Drift or error may become this many times larger (default: {})",
                       kUsualGrowthLimit)},
          {"--allow", "", "KIND,...",
           "Does not fail for drift_grew, coverage_lost or bits_moved; `processor` allows the "
           "first two if that has changed"}};
}

ChangeRules change_rules(const Arguments& arguments) {
  const auto parse_growth = [](const std::string& word) { return parse_real(word, 1); };
  ChangeRules rules{arguments.parsed("--max-growth", parse_growth).value_or(kUsualGrowthLimit)};
  rules.strict = arguments.has("--strict");
  for (const std::string& list : arguments.all("--allow")) {
    for (const std::string& word : split(list, ',')) {
      with_context("--allow", [&] { allow(word, rules); });
    }
  }
  return rules;
}

constexpr const char* kUsualSuite = "nightly";
constexpr int64_t kUsualExplanations = 100;

/// All that the flags say of publishing, read before the work so that a bad one costs no night.
struct Publishing {
  explicit Publishing(const Arguments& arguments)
      : rules(change_rules(arguments)),
        keep(arguments.count("--keep", 0)),
        explaining{&registry(), arguments.program(), timeout_seconds(arguments),
                   arguments.count("--max-explanations", kUsualExplanations, 0)} {
    rules.trust_baselines = true;
    explaining.keeps_weights = arguments.has("--reproducers");
  }

  ChangeRules rules;
  int64_t keep;
  ExplainFailuresOptions explaining;
};

void refuse_with(const Arguments& arguments, const std::string& mode, const Flags& flags,
                 std::string_view why) {
  for (const Flag& flag : flags) {
    if (arguments.has(flag.name) && flag.name != "--timeout" && flag.name != "--strict") {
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
  for (const Case& test_case : cases) {
    if (options.context.seed == 0 && !options.goldens(test_case)) {
      refuse("{}: give --golden DIR; `golden update` stores the references of your own cases there",
             test_case.file.string());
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
  std::ranges::transform(changes.last_good, std::inserter(names, names.end()), &LastGood::night);
  return names;
}

/// A night that ends early must not leave the last one's verdict for a CI job to publish.
void clear_copy(const Arguments& arguments) {
  const fs::path folder = arguments.text("--out");
  prepare_output(arguments);
  std::error_code ignored;
  if (path_exists(folder / "changes.json") && arguments.has("--out") &&
      !same_file(folder, arguments.text("--from"))) {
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

/// A setup that could not run to its end has lost its coverage too, and is no regression for that.
Exit status_of(const Changes& changes, const Report& report) {
  const bool regressed = std::ranges::any_of(changes.changes, [](const Change& change) {
    return change.regression && change.kind != ChangeKind::kCoverageLost;
  });
  if (report.is_incomplete() && !regressed) {
    return kMachineLacks;
  }
  return changes.passed() ? kSuccess : kCheckFailed;
}

Exit publish_night(const Arguments& arguments, Publishing publishing, const History& history,
                   Journal& claimed, Report report) {
  add_label(arguments, report);
  if (const std::vector<std::string> nights = history.nights(); !nights.empty()) {
    publishing.explaining.earlier = history.folder() / nights.back();
  }
  explain_failures(report, claimed.folder(), publishing.explaining);

  // From here on one writer at a time: each night is compared with the one that it follows.
  const FileLock turn = history.lock();
  Changes changes = compare_night(history, report, publishing.rules);
  changes.after.name = history.next_name();
  write_night(report, changes, claimed.folder());
  history.add(claimed, changes.after.name);
  if (publishing.keep > 0) {
    history.prune(publishing.keep, nights_needed(changes));
  }
  fmt::print(output(), "{}",
             arguments.has("--json")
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
  const Exit status = publish_page(arguments, history.folder(), status_of(changes, report), night);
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
  if (same_file(history.folder(), arguments.text("--out"))) {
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

void prepare_folder(const Arguments& arguments) {
  const fs::path folder = arguments.text("--out");
  for (const char* file : {"results.json", "explanation.json"}) {
    if (arguments.has("--out") && path_exists(folder / file)) {
      refuse("--out: {} holds other results, whose page this would replace", folder.string());
    }
  }
  prepare_output(arguments);
}

Report read_run(const fs::path& folder) {
  if (History::is_at(folder)) {
    refuse("{} is a history; name one of its nights", folder.string());
  }
  return read_finished(folder);
}

Exit diff(const Arguments& arguments) {
  const ChangeRules rules = change_rules(arguments);
  const Report before = read_run(arguments.text("old"));
  const Report after = read_run(arguments.text("new"));
  prepare_folder(arguments);

  Changes changes = compare_runs(before, after, rules);
  changes.command = "diff";
  changes.before = {arguments.text("old"), before.date, before.label};
  changes.after = {arguments.text("new"), after.date, after.label};
  if (changes.compared == 0) {
    changes.problems.emplace_back(
        "the runs share no result of the same case, setup and inputs, so nothing was compared");
  }
  const Page page = summarise(changes);
  const std::string json = changes_json(changes);
  fmt::print(
      output(), "{}",
      arguments.has("--json") ? json : fmt::format("{}\n{}\n", page.text(), verdict_line(changes)));
  const Exit status = changes.passed() ? kSuccess : kCheckFailed;
  if (!arguments.has("--out")) {
    return status;
  }
  const fs::path folder = arguments.text("--out");
  copy_explanations(after, arguments.text("new"), folder);
  write_file(folder / "changes.json", json);
  write_file(folder / "summary.md",
             summary_markdown(changes, [](const Changes& shared) { return summarise(shared); }));
  return publish_page(arguments, folder, status);
}

}  // namespace

Command nightly_command() {
  const Flags own = {
      {"--out", "-o", "DIR", "Gets a copy of the night, or the results of a shard"},
      {"--json", "", "", "Prints changes.json instead of the summary; for a shard, results.json"},
      {"--label", "", "TEXT", "Names the night in the reports, as by its commit"},
      {"--reproducers", "", "",
       "Gives explanations of your own models a reproducer too, which holds weights and "
       "activations"},
      {"--max-explanations", "", "N",
       fmt::format("Explains at most this many failures (default: {})", kUsualExplanations)}};
  return {"nightly", "Run cases, compare with earlier nights, explain new failures, and report",
          "lockstep nightly quick --filter matmul/f32 --history nights",
          history_flags() + own + run_flags(kUsualSuite), nightly};
}

Command diff_command() {
  const Flags own = {{"old", "", "OLD", "The results from before", true},
                     {"new", "", "NEW", "The results from after", true},
                     {"--out", "-o", "DIR", "Writes changes.json, summary.md and index.html here"},
                     {"--json", "", "", "Prints changes.json instead of the summary"}};
  return {"diff", "Say what changed between two folders of results; exits with 1 on a regression",
          "lockstep diff before after --out changes", own + change_flags() + Flags{strict_flag()},
          diff};
}

}  // namespace lockstep::cli
