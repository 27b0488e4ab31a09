#include "engine/inference/generate.h"

#include <charconv>
#include <cmath>
#include <cstdio>
#include <limits>

#include "engine/base/heartbeat.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/support/json.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kDefaultCount = 128;
constexpr float kHighestTemperature = 1000;

/// From 0 to `largest`.
float read_real(const Arguments& arguments, const std::string& flag, float fallback,
                float largest) {
  const auto parse = [&](const std::string& word) {
    float value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() || std::isnan(value) ||
        value < 0 || value > largest) {
      refuse(R"(expected a number from 0 to {}, got "{}")", largest, printable(word));
    }
    return value;
  };
  return arguments.parsed(flag, parse).value_or(fallback);
}

Sampling read_sampling(const Arguments& arguments) {
  const int64_t seed = arguments.count("--seed", 0, 0, std::numeric_limits<int64_t>::max());
  return {.temperature = read_real(arguments, "--temp", 0, kHighestTemperature),
          .top_k = arguments.count("--top-k", 0, 0),
          .top_p = read_real(arguments, "--top-p", 1, 1),
          .min_p = read_real(arguments, "--min-p", 0, 1),
          .seed = static_cast<uint64_t>(seed)};
}

void warn_of_idle_flags(const Arguments& arguments, int64_t context, const Sampling& sampling) {
  for (const char* flag : {"--top-k", "--top-p", "--min-p", "--seed"}) {
    if (arguments.has(flag) && sampling.temperature == 0) {
      fmt::print(stderr, "{} has no effect: without a --temp above 0, generation is greedy.\n",
                 flag);
    }
  }
  if (arguments.has("--keep") && !arguments.has("--context-shift")) {
    fmt::print(stderr, "--keep has no effect without --context-shift.\n");
  }
  if (arguments.count("--ctx-size", context) > context) {
    fmt::print(stderr, "--ctx-size is cut to the model's context of {}.\n", with_commas(context));
  }
}

/// Null if it is missing or refused, which a prompt of token ids can do without.
const Tokenizer* find_tokenizer(Model& model) {
  try {
    return &model.tokenizer();
  } catch (const InputError& error) {
    fmt::print(stderr, "{}\nSo the output is token ids, and no token ends the text.\n",
               error.what());
    return nullptr;
  }
}

Generation read_generation(const Arguments& arguments, int64_t longest, int64_t prompt_length) {
  const int64_t context = std::min(longest, arguments.count("--ctx-size", longest));
  Generation generation{.sampling = read_sampling(arguments)};
  if (arguments.has("--context-shift")) {
    const int64_t keep = arguments.count("--keep", context > 1 ? 1 : 0, -1, context - 1);
    generation.shift = {.context = context, .keep = keep < 0 ? prompt_length : keep};
    generation.count = arguments.count("--predict", kDefaultCount, 0);
    return generation;
  }
  const int64_t room = context - prompt_length + 1;
  generation.count = arguments.count("--predict", std::clamp<int64_t>(room, 1, kDefaultCount), 0);
  if (room < 1) {
    refuse("{}: its {} tokens pass the context of {}", arguments.text("--file", "the prompt"),
           with_commas(prompt_length), with_commas(context));
  }
  if (generation.count > room) {
    refuse("a prompt of {} tokens and --predict {} pass the context of {}",
           with_commas(prompt_length), generation.count, with_commas(context));
  }
  return generation;
}

using Generator = std::function<std::vector<Token>(const std::function<bool(Token)>& on_token)>;

/// Prints it as it comes, unless --json is given.
Json continuation_of(const Arguments& arguments, const Tokenizer* tokenizer,
                     const Generator& generator) {
  const bool json = arguments.has("--json");
  const char* separator = "";
  const std::vector<Token> tokens = generator([&](Token token) {
    heartbeat();
    if (tokenizer != nullptr && tokenizer->ends_text(token) && !arguments.has("--ignore-eos")) {
      return false;
    }
    if (!json) {
      fmt::print(output(), "{}",
                 tokenizer != nullptr ? tokenizer->decode({&token, 1})
                                      : separator + std::to_string(token));
      separator = ",";
      std::fflush(output());
    }
    return true;
  });
  if (!json) {
    fmt::print(output(), "\n");
  }
  const auto text = tokenizer != nullptr ? std::optional(tokenizer->decode(tokens)) : std::nullopt;
  return {{"text", text}, {"tokens", tokens}};
}

Exit run(const Arguments& arguments) {
  const ModelOnEngine opened(arguments, read_setup(arguments));
  opened.model->expect_logits("generation");
  SharedModel& model = *opened.model;
  const InputSequences input = input_sequences(arguments, opened.info);
  if (arguments.has("--context-shift")) {
    if (!opened.engine->can(Capability::kContextShift)) {
      refuse("--context-shift is for our own engine; the scenario `shift` tests another's");
    }
    with_context("--context-shift", [&] { check_shiftable(model.model()); });
  }
  std::vector<Generation> generations;
  for (const std::vector<Token>& prompt : input.tokens) {
    generations.push_back(read_generation(arguments, opened.info.context, std::ssize(prompt)));
    generations.back().batch = opened.setup.batch();
  }
  warn_of_idle_flags(arguments, opened.info.context, generations.front().sampling);
  const Tokenizer* tokenizer = model.is_readable() ? find_tokenizer(model.model()) : nullptr;
  Json all = Json::array();
  for (size_t index = 0; index < generations.size(); ++index) {
    all.push_back(continuation_of(arguments, tokenizer, [&](const auto& on_token) {
      return opened.engine->generate(model, input.tokens[index], generations[index], on_token);
    }));
  }
  if (arguments.has("--json")) {
    print_json(input.is_of_lines ? Json{{"sequences", all}} : all.front());
  }
  return kSuccess;
}

}  // namespace

Command generate_command() {
  const Flags own = {
      {"--predict", "-n", "N", "The most tokens to generate (default: 128)"},
      {"--ctx-size", "-c", "N", "The most positions to use (default: the model's context)"},
      {"--ignore-eos", "", "", "Goes on past the end of the text"},
      {"--temp", "", "T", "Samples at this temperature (default: 0, the likeliest token)"},
      {"--top-k", "", "N", "Samples among the N likeliest tokens (default: 0, all)"},
      {"--top-p", "", "P", "Then among the fewest that have this probability (default: 1)"},
      {"--min-p", "", "P", "Then among those at least P times as likely as the best (default: 0)"},
      {"--seed", "-s", "N", "Of the draws (default: 0)"},
      {"--context-shift", "", "", "Drops the older half of a full context, and goes on"},
      {"--keep", "", "N", "The first tokens that a shift spares; -1 is the prompt (default: 1)"},
      json_flag()};
  return {"generate", "Continue a prompt, and print the continuation",
          "lockstep generate -m synth:tiny -p 'Once upon a time' -n 16",
          model_flags() + input_flags() + own + setup_flags(), run};
}

}  // namespace lockstep::cli
