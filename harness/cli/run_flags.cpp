#include "harness/cli/run_flags.h"

#include <algorithm>
#include <limits>

#include "engine/base/strings.h"
#include "harness/cases/suite.h"
#include "harness/cli/case_flags.h"
#include "harness/cli/publish.h"
#include "harness/setup/axes.h"
#include "harness/support/home.h"

namespace lockstep::cli {
namespace {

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

Flags run_flags(const std::string& usual_suite) {
  const Flags own = {
      {"--golden", "", "DIR",
       "The stored references (default: Lockstep's own, for its own suites)"},
      {"--seed", "", "N", "Other inputs, for which there are no goldens (default: 0)"},
      {"--shard", "", "I/N", "Runs only part I of N, balanced by cost; `merge` joins them"},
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
  options.shard = arguments.parsed("--shard", parse_shard);
  if (std::error_code ignored;
      arguments.has("--golden") &&
      !std::filesystem::is_directory(arguments.text("--golden"), ignored)) {
    refuse("--golden: there is no folder {}; `lockstep golden update` makes one",
           arguments.text("--golden"));
  }
  options.goldens = [&arguments,
                     seed](const Case& subject) -> std::optional<std::filesystem::path> {
    if (seed != 0 || !(arguments.has("--golden") || is_shipped(subject.file))) {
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
  const auto is_unguarded = [&](const Case& subject) {
    return plan.goldens_of(subject) == nullptr;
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

}  // namespace lockstep::cli
