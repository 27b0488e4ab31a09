// The flags that name a model and its input.
#include <limits>

#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/progress.h"
#include "harness/support/text.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

std::vector<Token> parse_tokens(const std::string& list) {
  std::vector<Token> tokens;
  for (const std::string& word : list_words(list, true)) {
    tokens.push_back(static_cast<Token>(parse_count(word, 0, std::numeric_limits<Token>::max())));
  }
  return tokens;
}

std::optional<ChunkedInput> named_input(const Arguments& arguments) {
  if (arguments.repeat({"--file", "--prompt", "--tokens"}).size() > 2) {
    refuse("give only one of --file, --prompt and --tokens");
  }
  if (arguments.has("--file")) {
    const bool raw = arguments.has("--raw-text");
    const std::string file = arguments.text("--file");
    return ChunkedInput{.name = file, .content = read_text_file(file, raw), .raw = raw};
  }
  if (arguments.has("--raw-text")) {
    refuse("--raw-text goes only with --file");
  }
  if (arguments.has("--prompt")) {
    return ChunkedInput{"--prompt", arguments.text("--prompt")};
  }
  if (const auto tokens = arguments.parsed("--tokens", parse_tokens)) {
    return ChunkedInput{"--tokens", *tokens};
  }
  return std::nullopt;
}

ChunkedInput default_input() {
  return {default_text(), read_text_file(default_text(), false)};
}

std::vector<Token> tokens_of(const ChunkedInput& input, const ModelInfo& info, bool to_evaluate) {
  const auto* text = std::get_if<std::string>(&input.content);
  if (text != nullptr) {
    info.encode("", true);  // A tokenizer that is refused is no fault of the input's.
  }
  return with_context(input.name, [&] {
    std::vector<Token> tokens = text != nullptr ? info.encode(*text, true).ids
                                                : std::get<std::vector<Token>>(input.content);
    info.check_tokens(tokens);
    if (to_evaluate && tokens.empty()) {
      refuse("there are no tokens to evaluate");
    }
    return tokens;
  });
}

}  // namespace

Flag model_flag(bool required) {
  return {"--model", "-m", "MODEL",
          "A GGUF file, a Hugging Face folder, hf:OWNER/NAME[@REVISION][/FILE.gguf] or synth:NAME",
          required};
}

Flag type_flag() {
  return {"--type", "", "TYPE",
          "Converts the weights on load: f32, f16, q8_0, q4_0, q4_k, q6_k, ..."};
}

Flags model_flags(bool required) {
  return {model_flag(required),
          type_flag(),
          {"--kv-type", "", "TYPE", "The KV cache's type: f16 (default) or f32"}};
}

Flags input_flags() {
  return {{"--file", "-f", "FILE", "The input, as a text file in UTF-8 or UTF-16"},
          {"--raw-text", "", "", "Keeps that file's byte order mark and CRLF line ends"},
          {"--prompt", "-p", "TEXT", "The input, as text"},
          {"--tokens", "", "IDS", "The input, as token ids such as 1,2,3"}};
}

Flags chunk_flags() {
  return input_flags() + Flags{{"--ctx-size", "-c", "N", "Tokens in a chunk (default: 512)"},
                               {"--chunks", "", "N", "Uses only the first N chunks"}};
}

Flags leading_input_flags() {
  return input_flags() +
         Flags{{"--ctx-size", "-c", "N", "Uses only the first N tokens of the input"}};
}

Flag json_flag() {
  return {"--json", "", "", "Prints one JSON object instead"};
}

void print_json(const Json& object) {
  fmt::print(output(), "{}\n", json_line(object));
}

ModelName model_name(const Arguments& arguments) {
  return {.model = arguments.text("--model"),
          .type = arguments.parsed("--type", parse_weight_type),
          .kv_type = arguments.parsed("--kv-type", parse_cache_type).value_or(DType::kF16)};
}

std::string output_file(const Arguments& arguments) {
  const std::string named = arguments.text("--output");
  const fs::path model = arguments.text("--model");
  std::vector<fs::path> inputs = gguf_shard_paths(model);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(model, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("model") && name.ends_with(".safetensors")) {
      inputs.push_back(entry.path());
    }
  }
  inputs.emplace_back(arguments.text("--file"));
  for (const fs::path& input : inputs) {
    if (is_file(input) && same_file(input, named)) {
      refuse("--output: {} is an input of this command, and would be replaced", printable(named));
    }
  }
  return named == "/dev/stdout" ? fmt::format("/dev/fd/{}", ::fileno(output())) : named;
}

std::unique_ptr<SharedModel> load_model(const Arguments& arguments, std::span<const Setup> setups) {
  std::unique_ptr<SharedModel> model = Engines::open_model(model_name(arguments), setups);
  if (model->is_readable()) {
    model->model().weights().on_progress(
        [progress = std::make_shared<Progress>("loading")](int64_t done, int64_t total) {
          progress->update(static_cast<double>(done) / static_cast<double>(total));
        });
  }
  return model;
}

ModelOnEngine::ModelOnEngine(const Arguments& arguments, const Setup& asked)
    : engines({&registry()}),
      engine(engines.open(asked)),
      setup(engine->setup_in_effect()),
      model(load_model(arguments, {&asked, 1})),
      info(engines.info(*model, {&asked, 1})) {
  warn_of_idle_choices(engine->idle_choices(), setup, *model);
}

ChunkedInput chunked_input(const Arguments& arguments) {
  const std::optional<ChunkedInput> named = named_input(arguments);
  ChunkedInput input = named ? *named : default_input();
  input.chunk = arguments.count("--ctx-size", input.chunk, 3);
  input.may_be_short = !arguments.has("--ctx-size");
  input.chunks = arguments.count("--chunks", 0);
  return input;
}

std::vector<Token> input_tokens(const Arguments& arguments, const ModelInfo& info,
                                bool to_evaluate) {
  const std::optional<ChunkedInput> input = named_input(arguments);
  if (!input) {
    refuse("give the input with --file, --prompt or --tokens");
  }
  std::vector<Token> tokens = tokens_of(*input, info, to_evaluate);
  with_context(input->name, [&] { info.check_length(to_evaluate ? std::ssize(tokens) : 0); });
  return tokens;
}

LeadingTokens leading_tokens(const Arguments& arguments, const ModelInfo& info, int64_t usual) {
  const std::optional<ChunkedInput> named = named_input(arguments);
  const std::vector<Token> tokens = tokens_of(named ? *named : default_input(), info, true);
  const int64_t limit = arguments.count("--ctx-size", min64(usual, info.context));
  const int64_t count = min64(std::ssize(tokens), limit);
  with_context("--ctx-size", [&] { info.check_length(count); });
  LeadingTokens leading;
  for (const Token token : std::span(tokens).first(count)) {
    leading.schedule.push_back({token});
  }
  if (named && count < std::ssize(tokens) && !arguments.has("--ctx-size")) {
    leading.note = fmt::format("These are the first {} of the input's {} tokens; -c sets how many.",
                               with_commas(count), with_commas(std::ssize(tokens)));
  }
  return leading;
}

}  // namespace lockstep::cli
