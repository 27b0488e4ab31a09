#include <cstdio>

#include "engine/base/strings.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/run/workload.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

void print_perplexity(const Perplexity& result, const std::string& setup) {
  std::vector<double> running;
  std::vector<double> alone;
  for (const Perplexity::Chunk& chunk : result.chunks()) {
    running.push_back(chunk.running);
    alone.push_back(chunk.alone);
  }
  print_json({{"ppl", result.value()},
              {"standard_error", result.standard_error()},
              {"chunks", running},
              {"chunks_alone", alone},
              {"predictions", result.predictions()},
              {"setup", setup}});
}

Exit perplexity(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const ChunkedInput input = chunked_input(arguments);
  const std::unique_ptr<Model> model = load_model(arguments);
  const ChunkedText text = chunk_input(lexicon_of(*model), input);
  Runtime runtime(registry(), setup.runtime_options());
  warn_of_idle_choices(setup, runtime, model->config());
  const bool json = arguments.has("--json");

  Progress progress("perplexity");
  const Perplexity result =
      measure_perplexity(*model, runtime, text, setup.batch(), [&](const Perplexity& so_far) {
        if (!json) {
          progress.erase();
          fmt::print("[{}] {:.4f}\n", so_far.chunks().size(), so_far.value());
          std::fflush(stdout);
        }
        progress.update(static_cast<double>(so_far.chunks().size()) /
                        static_cast<double>(text.chunks()));
      });

  const std::string in_effect = setup.in_effect(runtime, std::ssize(text.tokens())).to_string();
  if (json) {
    print_perplexity(result, in_effect);
  } else {
    fmt::print("Perplexity {:.4f} +/- {:.4f} over {} predictions, with {}\n", result.value(),
               result.standard_error(), with_commas(result.predictions()), in_effect);
  }
  return kHeld;
}

}  // namespace

Command perplexity_command() {
  return {"perplexity",
          "Measure perplexity as llama-perplexity does, with the running value after each chunk",
          "lockstep perplexity -m synth:tiny --chunks 2",
          model_flags() + chunk_flags() + Flags{json_flag()} + setup_flags(), perplexity};
}

}  // namespace lockstep::cli
