// `run`, `merge`, `report`, and `golden update` and `golden diff`, which differ only in whether
// they write.
#include <algorithm>

#include "engine/base/strings.h"
#include "harness/cli/command.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/golden/golden.h"
#include "harness/run/results/folder.h"
#include "harness/run/results/json.h"
#include "harness/run/results/summary.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/json.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsualSuite = "quick";

std::string checked_reason(const std::string& text) {
  if (text.find_first_not_of(" \t\n") == std::string::npos) {
    refuse("expected some words on why the change is right");
  }
  return text;
}

std::set<CheckKind> parse_excuses(const std::string& list) {
  std::set<CheckKind> checks;
  for (const std::string& word : split(list, ',')) {
    if (word != "bound" && word != "repeat") {
      refuse_unknown("check", word, {"bound", "repeat"});
    }
    checks.insert(word == "bound" ? CheckKind::kBound : CheckKind::kRepeat);
  }
  return checks;
}

Acceptance acceptance_of(const Arguments& arguments, bool write) {
  if (arguments.has("--excuse") && !arguments.has("--reason")) {
    refuse("--excuse needs --reason");
  }
  return {arguments.parsed("--reason", checked_reason),
          arguments.parsed("--excuse", parse_excuses).value_or(std::set<CheckKind>{}),
          arguments.has("--prune"), write};
}

/// The flags that would accept some of the failures.
std::string advice_on(const Report& report, const Acceptance& acceptance) {
  std::string advice;
  for (const Result& result : report.results) {
    const std::set<CheckKind> failed = result.failed_checks();
    if (!acceptance.reason &&
        (failed.contains(CheckKind::kFrozen) || (is_excusable(result) && !failed.empty()))) {
      advice = " --reason TEXT accepts a new model or text, or a broken limit as a known variance.";
    }
    if (failed == std::set{CheckKind::kMovement}) {
      advice = " --reason TEXT accepts a result that is worse than its baseline.";
    }
    const bool is_wrong = result.measured && levels_of(*result.measured)["bound"] > 1;
    const bool could_be_excused = is_excusable(result) || failed.contains(CheckKind::kMovement);
    if (could_be_excused && !failed.empty() && (failed.contains(CheckKind::kRepeat) || is_wrong)) {
      return " A library's known fault takes --reason TEXT, and --excuse bound or repeat.";
    }
  }
  return advice;
}

std::filesystem::path folder_for(const Arguments& arguments, const std::vector<Case>& cases) {
  const auto own = std::ranges::find_if(
      cases, [](const Case& test_case) { return !is_shipped(test_case.file); });
  if (own != cases.end() && !arguments.has("--golden")) {
    refuse("{}: give --golden DIR, a folder for the references of your own cases",
           own->file.string());
  }
  return arguments.text("--golden", golden_folder());
}

std::string error_text(std::optional<double> error) {
  return error ? fmt::format("{:.3e}", *error) : "";
}

void print_changes(const Arguments& arguments, const std::vector<GoldenChange>& changes,
                   const std::string& conclusion) {
  Table table{{"change", "case", "reference", "error before", "error after", "moved"}, {}, 3};
  std::vector<Json> objects;
  std::string movements;
  for (const GoldenChange& change : changes) {
    table.rows.push_back({std::string(name_of(change.kind)), change.case_name, change.reference,
                          error_text(change.error_before), error_text(change.error_after),
                          change.direction()});
    objects.push_back({{"change", change.kind},
                       {"case", change.case_name},
                       {"reference", change.reference},
                       {"error_before", change.error_before},
                       {"error_after", change.error_after},
                       {"moved", change.direction()},
                       {"movement", change.movement}});
    if (change.movement) {
      movements += fmt::format("In {}, {}.\n", change.case_name, change.movement->to_string());
    }
  }
  if (arguments.has("--json")) {
    print_json({{"changes", objects}, {"conclusion", conclusion}});
  } else {
    fmt::print(output(), "{}{}{}\n", changes.empty() ? "" : table.to_text(), movements, conclusion);
  }
}

Exit compare_or_update(const Arguments& arguments, bool write) {
  if (arguments.has("--prune") && (arguments.has("--filter") || arguments.has("--case"))) {
    refuse("--prune would remove the cases that --filter or --case leave out");
  }
  const Acceptance acceptance = acceptance_of(arguments, write);
  if (write && !is_checkout() && !arguments.has("--golden")) {
    refuse("the installed goldens are for reading; give --golden DIR, a folder of your own");
  }
  const std::vector<Case> cases =
      selected_cases(arguments, kUsualSuite, arguments.has("--every-core"));
  const std::filesystem::path folder = folder_for(arguments, cases);
  GoldenStore::read(folder);  // A bad file is found before the work.
  Report report = run_cases(cases, case_options(arguments));
  const std::optional<std::vector<GoldenChange>> accepted =
      accept_run(cases, report, folder, acceptance);
  if (!report.passed() || report.count(Status::kSkipped) > 0) {
    fmt::print(stderr, "{}\n", summarise(report).text());
  }
  if (!accepted) {
    print_changes(arguments, {},
                  "Nothing was compared or stored: only results that pass their other checks can "
                  "be goldens." +
                      advice_on(report, acceptance));
    return kCheckFailed;
  }

  const std::vector<GoldenChange>& changes = *accepted;
  const std::string conclusion =
      changes.empty() ? fmt::format("No change in {} cases.", cases.size())
                      : fmt::format("Changes {} {}: {}.", write ? "written to" : "against",
                                    folder.string(), changes.size());
  print_changes(arguments, changes,
                report.passed()
                    ? conclusion
                    : conclusion + " Some results fail, and `golden update` would store nothing." +
                          advice_on(report, acceptance));
  // As in `run`, a bounded result with no baseline is new, and no failure.
  const bool differs = std::ranges::any_of(changes, [](const GoldenChange& change) {
    return change.kind != GoldenChange::Kind::kAdded || change.is_exact() || !change.has_bits;
  });
  return !write && (differs || !report.passed() || !std::filesystem::exists(folder)) ? kCheckFailed
                                                                                     : kSuccess;
}

Flags golden_flags() {
  const Flags own = {
      {"--golden", "", "DIR",
       "The stored references (default: Lockstep's own, for its own suites)"},
      {"--reason", "", "TEXT",
       "Is kept with each change, and accepts a worse result, or failed limits as a known "
       "variance"},
      {"--excuse", "", "CHECK,...", "With --reason, a library's failed `bound` or `repeat` too"},
      {"--prune", "", "", "Removes the references and variances that these suites do not need"},
      every_core_flag(),
      json_flag()};
  return own + case_flags(kUsualSuite);
}

Exit run(const Arguments& arguments) {
  outdate_shard(arguments);
  RunOptions options = with_run_flags(arguments, case_options(arguments));
  options.context.forced_kernel = arguments.text("--kernel");
  const RunPlan plan(selected_cases(arguments, kUsualSuite, arguments.has("--every-core")),
                     options);
  const std::unique_ptr<Journal> journal = open_journal(arguments, plan);
  return publish(arguments, run_with_notes(plan, journal.get()), journal.get());
}

Exit merge(const Arguments& arguments) {
  const std::vector<std::string> names = arguments.all("folders");
  const std::vector<std::filesystem::path> folders(names.begin(), names.end());
  for (const std::filesystem::path& folder : folders) {
    if (same_file(folder, arguments.text("--out"))) {
      refuse("--out: {} is one of the shards, and would be replaced", folder.string());
    }
  }
  const Report report = merge_shards(folders);
  prepare_output(arguments);
  for (const std::filesystem::path& folder : folders) {
    if (arguments.has("--out")) {
      copy_explanations(report, folder, arguments.text("--out"));
    }
  }
  return publish(arguments, report);
}

Exit report(const Arguments& arguments) {
  const std::vector<std::string> names = arguments.all("folders");
  const std::vector<fs::path> folders(names.begin(), names.end());
  const std::optional<fs::path> out =
      arguments.parsed("--out", [](const std::string& name) { return fs::path(name); });
  draw_report(folders, out);
  // Of several folders, the newest run's has just had its page drawn.
  const auto drawn_at = [](const fs::path& folder) {
    std::error_code ignored;
    return fs::last_write_time(folder / "index.html", ignored);
  };
  fmt::print(output(), "Report: {}\n",
             (out.value_or(std::ranges::max(folders, {}, drawn_at)) / "index.html").string());
  return kSuccess;
}

}  // namespace

Command golden_update_command() {
  return {"golden update",
          "Run cases and store their results, saying whether each moved toward the truth or away",
          "lockstep golden update quick --golden goldens", golden_flags(),
          [](const Arguments& arguments) { return compare_or_update(arguments, true); }};
}

Command golden_diff_command() {
  return {"golden diff",
          "Show what `golden update` would change, and exit with 1 if a reference differs",
          "lockstep golden diff quick", golden_flags(),
          [](const Arguments& arguments) { return compare_or_update(arguments, false); }};
}

Command run_command() {
  const Flags own = {
      {"--kernel", "", "NAME", "Forces one kernel wherever it applies, and fails if it never ran"},
      {"--ops-of", "", "MODEL",
       "Runs the distinct ops, types and shapes of this model, instead of a suite"},
      type_flag(),
      every_core_flag()};
  return {"run", "Run cases over their setups, and check them",
          "lockstep run quick --filter matmul --out results",
          publish_flags() + own + run_flags(kUsualSuite), run};
}

Command merge_command() {
  const Flags own = {{"folders", "", "DIR", "The --out of each shard", true, true}};
  return {"merge", "Join the shards of a run; refuses missing, repeated or mismatched ones",
          "lockstep merge shard-1 shard-2 --out results", own + publish_flags(), merge};
}

Command report_command() {
  const Flags own = {
      {"folders", "", "DIR",
       "Results, a diff, an explanation or a history; several folders of results give trends", true,
       true},
      {"--out", "-o", "DIR", "Where the pages go (default: the folder, or the newest of several)"}};
  return {"report", "Draw a folder's pages again, or those of several runs with their trends",
          "lockstep report results", own, report};
}

}  // namespace lockstep::cli
