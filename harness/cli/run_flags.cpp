// The flags that choose cases, run them and publish their results.
#include <algorithm>
#include <limits>

#include <fnmatch.h>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/history/history.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/model_ops.h"
#include "harness/run/results/folder.h"
#include "harness/run/results/json.h"
#include "harness/run/results/summary.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/process.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kDefaultTimeout = 600;

bool matches(const std::string& pattern, const std::string& name) {
  return name.find(pattern) != std::string::npos ||
         ::fnmatch(("*" + pattern + "*").c_str(), name.c_str(), 0) == 0;
}

bool is_selected(const Arguments& arguments, const std::string& name) {
  const bool narrowed = arguments.has("--filter") || arguments.has("--case");
  return !narrowed ||
         std::ranges::any_of(arguments.all("--filter"),
                             [&](const std::string& pattern) { return matches(pattern, name); }) ||
         std::ranges::count(arguments.all("--case"), name) > 0;
}

std::vector<std::string> replay_command(const Arguments& arguments, const Case& test_case,
                                        const std::vector<std::string>& setups) {
  const std::string source = is_shipped(test_case.file) ? test_case.file.stem() : test_case.file;
  std::vector<std::string> words = {arguments.program(), "run", source, "--case", test_case.name};
  if (arguments.has("--ops-of")) {
    words.erase(words.begin() + 2);
  }
  for (const std::vector<std::string>& more :
       {arguments.repeat({"--ops-of", "--type"}), setup_words(setups),
        arguments.repeat({"--seed", "--kernel", "--golden", "--timeout", "--strict"})}) {
    words.insert(words.end(), more.begin(), more.end());
  }
  return words;
}

/// In the last engine that the flags name, which is ours only if they name no other.
std::vector<Case> cases_of_model(const Arguments& arguments) {
  Grid grid;
  grid.set("backend", {"all"}, registry());
  grid.set("batch", {"1", "8", "all"}, registry());
  const Setup named = read_grids(arguments, {grid}).back().points().back().setup;
  Engines engines({.registry = &registry(), .timeout = timeout_seconds(arguments)});
  ModelOps ops = ops_of({arguments.text("--ops-of"), arguments.parsed("--type", parse_weight_type)},
                        named.names_program() ? named.without("devices") : Setup(), engines);
  if (!ops.left_out.empty()) {
    fmt::print(stderr,
               "These ops of the model have no oracle, or do not show their operands, and are not "
               "run: {}.\n",
               join({ops.left_out.begin(), ops.left_out.end()}));
  }
  for (Case& test_case : ops.cases) {
    test_case.grids = {grid};
  }
  return ops.cases;
}

Shard parse_shard(const std::string& text) {
  const std::vector<std::string> numbers = split(text, '/');
  if (numbers.size() != 2) {
    refuse("expected I/N, as in 1/4, got \"{}\"", printable(text));
  }
  const int64_t count = parse_count(numbers[1], 1, kMostShards);
  const int64_t index = parse_integer(numbers[0]).value_or(0);
  if (index < 1 || index > count) {
    refuse("the shards are 1/{0} to {0}/{0}, got \"{1}\"", count, printable(text));
  }
  return {index, count};
}

}  // namespace

Flag every_core_flag() {
  return {"--every-core", "", "", "Adds OpenBLAS under each core type, as `nightly` does"};
}

Flag strict_flag() {
  return {"--strict", "", "",
          "Also fails for a result that was skipped or not compared, and for growth between runs "
          "that rounding accounts for"};
}

Flag timeout_flag() {
  return {
      "--timeout", "", "SECONDS",
      fmt::format(
          "A setup that finishes no step for this long hangs, and fails (default: {}; 0: never)",
          kDefaultTimeout)};
}

int64_t timeout_seconds(const Arguments& arguments) {
  return arguments.count("--timeout", kDefaultTimeout, 0);
}

Flags case_flags(const std::string& usual_suite) {
  const Flags own = {
      {"suites", "", "SUITE|FILE",
       fmt::format("{}, or a case file (default: {})", join(suite_names()), usual_suite), false,
       true},
      {"--filter", "", "PATTERN",
       "Only cases whose name contains this; * matches anything; may be repeated", false, true},
      {"--case", "", "NAME", "Only the case of exactly this name; may be repeated", false, true},
      {"--require", "", "BACKEND,...",
       "Exits with 3 if this backend or engine is unavailable, rather than skip it", false, true},
      timeout_flag()};
  return own + grid_flags();
}

std::vector<Case> selected_cases(const Arguments& arguments, const std::string& usual_suite,
                                 bool every_core) {
  read_grids(arguments, {});  // A bad flag is an error even if no case is left for it.
  if (arguments.has("--ops-of") ? arguments.has("suites") : arguments.has("--type")) {
    refuse("--ops-of takes the place of suites and case files, and only it takes --type");
  }
  std::vector<Case> cases =
      arguments.has("--ops-of")
          ? cases_of_model(arguments)
          : read_cases(arguments.has("suites") ? arguments.all("suites") : std::vector{usual_suite},
                       registry());
  for (const std::string& name : arguments.all("--case")) {
    if (std::ranges::find(cases, name, &Case::name) == cases.end()) {
      refuse("--case: no case is called \"{}\"", printable(name));
    }
  }
  for (const std::string& pattern : arguments.all("--filter")) {
    if (std::ranges::none_of(
            cases, [&](const Case& test_case) { return matches(pattern, test_case.name); })) {
      refuse("--filter: no case's name contains \"{}\"", printable(pattern));
    }
  }
  std::erase_if(cases,
                [&](const Case& test_case) { return !is_selected(arguments, test_case.name); });
  for (Case& test_case : cases) {
    test_case.grids = read_grids(arguments, test_case.grids);
    if (every_core) {
      add_core_types(test_case, registry());
    }
  }
  return cases;
}

RunOptions case_options(const Arguments& arguments) {
  RunOptions options{.context = {.registry = &registry(), .timeout = timeout_seconds(arguments)}};
  for (const std::string& list : arguments.all("--require")) {
    for (const std::string& name : split(list, ',')) {
      with_context("--require", [&] {
        const bool is_engine = lowercase(name) == "llama.cpp" || name.starts_with(kProgramPrefix);
        options.required.push_back(
            is_engine ? Setup().set("engine", name)
                      : Setup().set("backend", registry().find(lowercase(name)).name));
      });
    }
  }
  options.replay = [&arguments](const Case& test_case, const std::vector<std::string>& setups) {
    return replay_command(arguments, test_case, setups);
  };
  return options;
}

std::vector<std::string> setup_words(const std::vector<std::string>& setups) {
  std::vector<std::string> words;
  for (const std::string& setup : setups) {
    words.insert(words.end(), {"--setup", setup});
  }
  return words;
}

Flags run_flags(const std::string& usual_suite) {
  const Flags own = {
      {"--golden", "", "DIR",
       "The stored references (default: Lockstep's own, for its own suites)"},
      {"--seed", "", "N", "Other inputs, for which there are no goldens (default: 0)"},
      {"--shard", "", "I/N", "Runs only part I of N, balanced by cost; `merge` joins them"},
      strict_flag(),
      {"--resume", "", "", "Goes on from the cases that a killed run had finished"}};
  return own + case_flags(usual_suite);
}

void outdate_shard(const Arguments& arguments) {
  if (arguments.has("--shard") && arguments.has("--out")) {
    prepare_output(arguments);
    Journal::mark_unfinished(arguments.text("--out"));
  }
}

RunOptions with_run_flags(const Arguments& arguments, RunOptions options) {
  const int64_t seed = arguments.count("--seed", 0, 0, std::numeric_limits<int64_t>::max());
  options.context.seed = seed;
  options.strict = arguments.has("--strict");
  options.shard = arguments.parsed("--shard", parse_shard);
  if (arguments.has("--golden") && !is_folder(arguments.text("--golden"))) {
    refuse("--golden: there is no folder {}; `lockstep golden update` makes one",
           arguments.text("--golden"));
  }
  if (arguments.has("--golden") && seed != 0) {
    refuse("--golden does not go with --seed, since goldens are for seed 0");
  }
  options.goldens = [&arguments,
                     seed](const Case& test_case) -> std::optional<std::filesystem::path> {
    if (!test_case.hashes.empty() && !is_shipped(test_case.file) && !arguments.has("--golden")) {
      refuse(
          "{}: a frozen case needs --golden DIR; `lockstep golden update` stores its references "
          "there",
          test_case.file.string());
    }
    if (seed != 0 || !(arguments.has("--golden") || is_shipped(test_case.file))) {
      return std::nullopt;
    }
    return arguments.text("--golden", golden_folder());
  };
  return options;
}

std::unique_ptr<Journal> open_journal(const Arguments& arguments, const RunPlan& plan) {
  if (!arguments.has("--out")) {
    if (arguments.has("--resume")) {
      refuse("--resume needs --out, the folder of the run that was killed");
    }
    return nullptr;
  }
  prepare_output(arguments);
  return with_context("--out", [&] {
    return std::make_unique<Journal>(arguments.text("--out"), plan.identity(),
                                     arguments.has("--resume"));
  });
}

Report run_with_notes(const RunPlan& plan, Journal* journal) {
  Report report = run_plan(plan, journal);
  const auto is_unguarded = [&](const Case& test_case) {
    return plan.goldens_of(test_case) == nullptr;
  };
  if (report.seed != 0) {
    report.note("Goldens are for seed 0, so none was compared.");
  } else if (std::ranges::any_of(plan.cases(), is_unguarded)) {
    report.note(
        "Your own cases were compared with no goldens. `golden update FILE --golden DIR` stores "
        "them, and `run FILE --golden DIR` compares.");
  }
  return report;
}

Flags publish_flags() {
  return {{"--out", "-o", "DIR", "Writes results.json, junit.xml, summary.md and index.html here"},
          {"--json", "", "", "Prints results.json instead of the summary"}};
}

void prepare_output(const Arguments& arguments) {
  if (arguments.has("--out")) {
    with_context("--out", [&] {
      History::check_outside(arguments.text("--out"));
      check_replaceable(arguments.text("--out"), {"results.json", "changes.json", "junit.xml",
                                                  "summary.md", "results.csv", "index.html"});
      make_folder(arguments.text("--out"));
    });
  }
}

Exit publish(const Arguments& arguments, const Report& report, Journal* journal) {
  const bool json = arguments.has("--json");
  fmt::print(output(), "{}",
             json ? results_json(report)
                  : fmt::format("{}\n{}\n", summarise(report).text(), verdict_line(report)));
  const Exit status = report.passed()          ? kSuccess
                      : report.is_incomplete() ? kMachineLacks
                                               : kCheckFailed;
  if (!arguments.has("--out")) {
    return status;
  }
  write_results(report, arguments.text("--out"));
  if (journal != nullptr) {
    journal->remove();
  }
  return publish_page(arguments, arguments.text("--out"), status);
}

Exit publish_page(const Arguments& arguments, const std::filesystem::path& folder, Exit status,
                  const std::optional<std::filesystem::path>& start) {
  try {
    draw_report({folder});
  } catch (const Unavailable& error) {
    if (status == kSuccess) {
      throw;
    }
    fmt::print(stderr, "error: {}\n", error.what());  // The failed check decides the status.
    return status;
  }
  fmt::print(arguments.has("--json") ? stderr : output(), "Report: {}\n",
             (start.value_or(folder) / "index.html").string());
  return status;
}

}  // namespace lockstep::cli
