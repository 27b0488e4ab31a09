// The flags that name a model and its input.
#include <limits>

#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/run/case_input.h"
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
    if (is_json_lines(file) && !raw) {
      return ChunkedInput{file, read_prompts(file)};
    }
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

void expect_tokens(const std::string& name, std::span<const Token> tokens) {
  if (tokens.empty()) {
    refuse("{}: there are no tokens to evaluate", name);
  }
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
  return {{"--file", "-f", "FILE",
           "The input, as a text file, or a .jsonl file with a sequence on each line"},
          {"--raw-text", "", "",
           "Takes that file as plain text, with its byte order mark and CRLF line ends"},
          {"--prompt", "-p", "TEXT", "The input, as text"},
          {"--tokens", "", "IDS", "The input, as token ids such as 1,2,3"}};
}

Flags chunk_flags() {
  return input_flags() + Flags{{"--ctx-size", "-c", "N", "Tokens in a chunk (default: 512)"},
                               {"--chunks", "", "N", "Uses only the first N chunks"}};
}

Flags leading_input_flags() {
  return input_flags() +
         Flags{{"--ctx-size", "-c", "N", "Uses only the first N tokens of each sequence"}};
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
    : engines({.registry = &registry(), .timeout = timeout_seconds(arguments)}),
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

Script InputSequences::script() const {
  std::vector<BatchToken> all;
  for (int32_t sequence = 0; sequence < std::ssize(tokens); ++sequence) {
    for (const Token token : tokens[sequence]) {
      all.push_back({token, sequence});
    }
  }
  Script script = Script::of(all);
  if (is_pooled) {
    script = script.pooled();
  }
  if (std::ssize(tokens) > kMostPrompts) {
    script.sequences_per_pass = [](int64_t /*batch*/) { return kMostPrompts; };
  }
  return script;
}

void check_sequence(const ModelInfo& info, const std::string& name, std::span<const Token> tokens) {
  expect_tokens(name, tokens);
  with_context(name, [&] { info.check_length(std::ssize(tokens)); });
}

InputSequences input_sequences(const Arguments& arguments, const ModelInfo& info,
                               bool to_evaluate) {
  std::optional<ChunkedInput> input = named_input(arguments);
  if (!input) {
    refuse("give the input with --file, --prompt or --tokens");
  }
  input = as_read_by(info, std::move(*input));
  InputSequences sequences{sequences_of(info, *input),
                           std::holds_alternative<std::vector<Prompt>>(input->content),
                           info.embeds};
  for (const std::vector<Token>& tokens : sequences.tokens) {
    if (to_evaluate) {
      check_sequence(info, input->name, tokens);
    }
  }
  return sequences;
}

LeadingTokens leading_tokens(const Arguments& arguments, const ModelInfo& info, int64_t usual) {
  const std::optional<ChunkedInput> named = named_input(arguments);
  const ChunkedInput input = as_read_by(info, named ? *named : default_input());
  const bool is_asked = arguments.has("--ctx-size");
  const int64_t longest = arguments.count("--ctx-size", min64(usual, info.context));
  InputSequences kept{.is_pooled = info.embeds};
  int64_t total = 0;
  int64_t count = 0;
  std::vector<std::vector<Token>> all = sequences_of(info, input);
  const std::vector<Token>* longest_sequence =
      &*std::ranges::max_element(all, {}, std::ranges::size);
  for (std::vector<Token>& tokens : all) {
    expect_tokens(input.name, tokens);
    total += std::ssize(tokens);
    // One input of an embedding model would be alone at any batch size.
    if (count < usual || &tokens == longest_sequence || (info.embeds && kept.tokens.size() < 3)) {
      info.cut(tokens, longest);
      with_context("--ctx-size", [&] { info.check_length(std::ssize(tokens)); });
      count += std::ssize(tokens);
      kept.tokens.push_back(std::move(tokens));
    }
  }
  LeadingTokens leading{kept.script()};
  const auto* prompts = std::get_if<std::vector<Prompt>>(&input.content);
  if (prompts != nullptr &&
      (kept.tokens.size() < prompts->size() || (count < total && !is_asked))) {
    leading.note = fmt::format(
        "These are {} of the input's {} tokens, from {} of its {} prompts: the first ones and the "
        "longest.",
        with_commas(count), with_commas(total), kept.tokens.size(), prompts->size());
  } else if (named && count < total && !is_asked) {
    leading.note = fmt::format("These are the first {} of the input's {} tokens; -c sets how many.",
                               with_commas(count), with_commas(total));
  }
  return leading;
}

}  // namespace lockstep::cli
