#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/machine.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/golden/golden.h"
#include "harness/support/files.h"
#include "harness/support/hub.h"
#include "harness/support/process.h"
#include "harness/support/text.h"
#include "harness/trace/comparator.h"

namespace lockstep::cli {
namespace {

Case sweep_case(const Arguments& arguments) {
  const auto [model, type, kv_type] = model_name(arguments);
  ModelCase spec{model, type, kv_type};
  spec.input = chunked_input(arguments);
  spec.repeat = arguments.has("--repeat");
  spec.accuracy = arguments.has("--accuracy");
  spec.every_node = arguments.has("--every-node");
  Grid usual;
  usual.set("batch", {"1", "16", "512"}, registry());
  const std::string name =
      spec.type ? fmt::format("{}/{}", spec.model, name_of(*spec.type)) : spec.model;
  Case test_case{.name = name, .spec = spec, .grids = read_grids(arguments, {usual})};
  arguments.parsed("--limit", [&](const std::string& text) {
    return test_case.limits = parse_limits(text, test_case);
  });
  return test_case;
}

/// Names the case after its file, and pins what would otherwise follow the machine.
void prepare_freezing(const Arguments& arguments, Case& test_case) {
  test_case.file = arguments.text("--save-case");
  if (path_exists(test_case.file)) {
    refuse(
        "--save-case would replace {}; `golden update --reason` accepts a change in a frozen case",
        test_case.file.string());
  }
  with_context("--save-case",
               [&] { make_folder(std::filesystem::absolute(test_case.file).parent_path()); });
  test_case.name = test_case.file.stem();
  test_case.limits.try_emplace("growth", kUsualGrowthLimit);
  for (Grid& grid : test_case.grids) {
    if (!grid.has("threads")) {
      grid.set("threads", {std::to_string(available_cores())}, registry());
    }
  }
  if (arguments.has("--golden")) {
    GoldenStore::read(arguments.text("--golden"));  // A bad file is found before the work.
  }
}

/// Writes the case, and with --golden its references. The report's notes say what to do next.
void freeze(const Arguments& arguments, Case test_case, Report& report) {
  for (const Result& result : report.results) {
    if (result.measured) {
      test_case.hashes = hashes_of(*result.measured);
    }
  }
  if (test_case.hashes.empty()) {
    report.note("No setup ran to its end, so no case was saved.");
    return;
  }
  std::vector<Setup> in_effect;
  for (const Result& result : report.results) {
    if (result.setup.names_program()) {
      in_effect.push_back(result.setup);
    }
  }
  for (Grid& grid : in_effect.empty() ? std::span<Grid>{} : test_case.grids) {
    grid.reveal_declared_values(in_effect);
  }
  std::string& model = std::get<ModelCase>(test_case.spec).model;
  model = with_revision(model);
  write_frozen(test_case);
  const std::string folder = arguments.text("--golden", "goldens");
  const std::string words = shell_join({test_case.file, "--golden", folder});
  if (arguments.has("--golden") && report.passed() &&
      accept_run({test_case}, report, folder, {.write = true})) {
    report.note(
        fmt::format("The case and its goldens are saved; `lockstep run {}` checks them.", words));
  } else {
    report.note(
        fmt::format("The case is saved; `lockstep golden update {}` stores its goldens.", words));
  }
}

std::vector<std::string> replay_command(const Arguments& arguments,
                                        const std::vector<std::string>& setups) {
  std::vector<std::string> words = arguments.repeat(
      {"--model", "--type", "--kv-type", "--file", "--raw-text", "--prompt", "--ctx-size",
       "--chunks", "--repeat", "--every-node", "--limit", "--timeout"});
  if (arguments.has("--tokens")) {
    words.insert(words.end(),
                 {"--tokens", join(list_words(arguments.text("--tokens"), true), ",")});
  }
  words.insert(words.begin(), {arguments.program(), "sweep"});
  std::ranges::copy(setup_words(setups), std::back_inserter(words));
  return words;
}

/// A sweep that could not do what its flags ask must not pass for one that did.
void expect_what_was_asked(const Arguments& arguments, const Case& test_case,
                           const Report& report) {
  std::set<std::string> asked;
  for (const Grid& grid : test_case.grids) {
    std::ranges::copy(grid.points().front().batches, std::inserter(asked, asked.end()));
  }
  std::set<int64_t> batches;
  for (const Result& result : report.results) {
    if (result.measured && arguments.has("--accuracy") && !result.measured->accuracy) {
      refuse(
          "--accuracy needs a model that Lockstep can run; `lockstep info -m MODEL` says why it "
          "cannot run this one");
    }
    batches.insert(result.setup.batch());
  }
  if (arguments.has("--batch") && asked.size() > 1 && batches.size() == 1 && report.passed()) {
    refuse("--batch: the input has only {0} tokens, so every batch size comes to {0}",
           *batches.begin());
  }
}

Exit sweep(const Arguments& arguments) {
  Case test_case = sweep_case(arguments);
  if (arguments.has("--save-case")) {
    prepare_freezing(arguments, test_case);
  } else if (arguments.has("--golden")) {
    refuse("--golden goes with --save-case; `run FILE --golden DIR` checks a saved case");
  }
  RunOptions options{.command = "sweep",
                     .context = {.registry = &registry(), .timeout = timeout_seconds(arguments)}};
  options.replay = [&](const Case&, const std::vector<std::string>& setups) {
    return replay_command(arguments, setups);
  };
  // A backend that was asked for by name is not one to skip.
  for (const Grid& grid : test_case.grids) {
    for (const Grid::Point& point : grid.points()) {
      if (arguments.text("--backend") != "all") {
        options.required.push_back(point.setup.without("isa").without("blas-core"));
      }
    }
  }
  prepare_output(arguments);

  Report report = run_cases({test_case}, options);
  if (report.count(Status::kSkipped) == std::ssize(report.results)) {
    throw Unavailable(report.results.front().reason.value_or(""));
  }
  expect_what_was_asked(arguments, test_case, report);
  if (arguments.has("--save-case")) {
    freeze(arguments, test_case, report);
  }
  return publish(arguments, report);
}

}  // namespace

Command sweep_command() {
  const Flags own = {
      {"--repeat", "", "", "Runs each setup twice, and checks that it agrees with itself"},
      {"--every-node", "", "",
       "Checks every node, value and chunk against float64, and not a sample; slow"},
      {"--accuracy", "", "", "Also runs the model in float64, and measures each setup against it"},
      {"--limit", "", "NAME=X,...",
       "Fails on more drift than this: kl, flips, perplexity (a share)"},
      {"--save-case", "", "FILE",
       "Freezes the sweep as a case file, with hashes of model and tokens"},
      {"--golden", "", "DIR", "With --save-case, stores its references here"},
      timeout_flag()};
  return {
      "sweep",
      "Run a model over batch sizes and backends, and show the drift (default batches: 1,16,512)",
      "lockstep sweep -m synth:tiny --type q8_0 -b 1,2,16,512 --backend cpu,blas --out results",
      model_flags() + chunk_flags() + publish_flags() + own + grid_flags(), sweep};
}

}  // namespace lockstep::cli
