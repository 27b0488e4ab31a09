#include "engine/inference/generate.h"

#include <cstdio>

#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/support/json_text.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kDefaultCount = 128;

Exit run(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const std::unique_ptr<Model> model = load_model(arguments);
  const std::vector<Token> prompt = input_tokens(arguments, *model);
  const Tokenizer& tokenizer = model->tokenizer();
  const int64_t context =
      std::min(model->config().context, arguments.count("--ctx-size", model->config().context));
  const int64_t room = context - std::ssize(prompt) + 1;
  const int64_t count =
      arguments.count("--predict", std::clamp<int64_t>(room, 1, kDefaultCount), 0);
  if (count > room) {
    refuse("a prompt of {} tokens and --predict {} pass the context of {}",
           with_commas(std::ssize(prompt)), count, with_commas(context));
  }

  const bool json = arguments.has("--json");
  Runtime runtime(registry(), setup.runtime_options());
  warn_of_idle_choices(setup, runtime);
  const std::vector<Token> tokens =
      generate(*model, runtime, prompt, count, setup.batch(), [&](Token token) {
        if (tokenizer.ends_text(token) && !arguments.has("--ignore-eos")) {
          return false;
        }
        if (!json) {
          fmt::print("{}", tokenizer.decode({&token, 1}));
          std::fflush(stdout);
        }
        return true;
      });
  fmt::print(
      "{}\n",
      json ? JsonObject().add("text", tokenizer.decode(tokens)).add("tokens", tokens).text() : "");
  return kHeld;
}

}  // namespace

Command generate_command() {
  const Flags own = {
      {"--predict", "-n", "N", "The most tokens to generate (default: 128)"},
      {"--ctx-size", "-c", "N", "The most positions to use (default: the model's context)"},
      {"--ignore-eos", "", "", "Goes on past the end of the text"},
      json_flag()};
  return {"generate", "Continue a prompt greedily, and print the continuation",
          "lockstep generate -m synth:tiny -p 'Once upon a time' -n 16",
          model_flags() + input_flags() + own + setup_flags(), run};
}

}  // namespace lockstep::cli
