#include <algorithm>

#include "harness/cli/case_flags.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/publish.h"
#include "harness/cli/setup_flags.h"
#include "harness/support/process.h"

namespace lockstep::cli {
namespace {

Case sweep_case(const Arguments& arguments) {
  ModelCase question = model_case(arguments);
  question.input = chunked_input(arguments);
  question.repeat = arguments.has("--repeat");
  question.accuracy = arguments.has("--accuracy");
  question.every_node = arguments.has("--every-node");
  Grid usual;
  usual.set("batch", {"1", "16", "512"}, registry());
  const std::string name = question.type
                               ? fmt::format("{}/{}", question.model, name_of(*question.type))
                               : question.model;
  return {.name = name, .question = question, .grids = read_grids(arguments, {usual})};
}

std::string replay_command(const Arguments& arguments, const std::vector<std::string>& setups) {
  std::vector<std::string> words =
      arguments.repeat({"--model", "--type", "--kv-type", "--file", "--prompt", "--tokens",
                        "--ctx-size", "--chunks", "--repeat", "--every-node"});
  words.insert(words.begin(), {arguments.program(), "sweep"});
  return fmt::format("{} {}", shell_join(words), shell_join(setup_words(setups)));
}

constexpr double kLargeDivergence = 0.02;

bool drifts_far(const Result& result) {
  const auto far = [](const std::optional<Comparison>& comparison) {
    return comparison && comparison->effect && comparison->effect->kl_mean > kLargeDivergence;
  };
  return result.measured && (far(result.measured->drift) || far(result.measured->gap));
}

Exit sweep(const Arguments& arguments) {
  const Case subject = sweep_case(arguments);
  RunOptions options{.command = "sweep", .context = {.registry = &registry()}};
  options.replay = [&](const Case&, const std::vector<std::string>& setups) {
    return replay_command(arguments, setups);
  };
  // A backend that was asked for by name is not one to skip.
  for (const Grid& grid : subject.grids) {
    for (const Grid::Point& point : grid.points()) {
      if (arguments.text("--backend") != "all") {
        options.required.push_back(point.setup.without("isa"));
      }
    }
  }
  prepare_output(arguments);

  Report report = run_cases({subject}, options);
  if (!arguments.has("--every-node") && std::ranges::any_of(report.results, drifts_far)) {
    report.note(
        fmt::format("A mean KL above {} is more than rounding usually gives, and only a sample of "
                    "each node was "
                    "judged. Run again with --every-node --chunks 1.",
                    kLargeDivergence));
  }
  if (report.count(Status::kSkipped) == std::ssize(report.results)) {
    throw Unavailable(report.results.front().reason.value_or(""));
  }
  return publish(arguments, report);
}

}  // namespace

Command sweep_command() {
  const Flags own = {
      {"--repeat", "", "", "Runs each setup twice, and checks that it agrees with itself"},
      {"--every-node", "", "",
       "Judges all of every node against the oracle, and not a sample; slow"},
      {"--accuracy", "", "", "Also runs the model in float64, and measures each setup against it"}};
  return {
      "sweep",
      "Run a model over batch sizes and backends, and show the drift (default batches: 1,16,512)",
      "lockstep sweep -m synth:tiny --type q8_0 -b 1,2,16,512 --backend cpu,blas --out results",
      model_flags() + chunk_flags() + publish_flags() + own + grid_flags(), sweep};
}

}  // namespace lockstep::cli
