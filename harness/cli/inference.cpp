// The commands that use a model without checking it: `logits`, `embed`, `perplexity`, `gradients`,
// `tokenize` and `convert`.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>

#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf.h"
#include "engine/formats/npy.h"
#include "engine/formats/safetensors.h"
#include "engine/inference/distribution.h"
#include "engine/math/row_digest.h"
#include "engine/models/open.h"
#include "engine/training/gradient_pass.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/run/case_input.h"
#include "harness/support/hub.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

void add_row(Digest& digest, std::span<const float> values) {
  const uint64_t row = math::row_digest(values);
  digest.add_values(std::span(&row, 1));
}

/// Of `logits` and `embed`: a row for each output of the input's script.
Exit write_outputs(const Arguments& arguments, const Setup& setup, const ModelOnEngine& opened) {
  const InputSequences input = input_sequences(arguments, opened.info);
  const Script script = input.script();
  const int64_t count = input.is_pooled ? std::ssize(input.tokens) : script.tokens();
  int64_t width = opened.info.vocabulary;
  std::optional<NpyWriter> file;
  const bool writes = arguments.has("--output");
  if (writes && !input.is_pooled) {
    file.emplace(output_file(arguments), count, width);
  }

  Digest digest;
  Progress progress(input.is_pooled ? "embed" : "logits");
  const auto on_step = [&](const RunStep& step) {
    const TracedNode& rows = *step.trace.model_output();
    width = rows.row_shape.elements();
    if (writes && !file) {  // An engine tells an embedding's width only now.
      file.emplace(output_file(arguments), count, width);
    }
    digest.add_values<uint64_t>(rows.digests);
    for (int64_t row = 0; file && row < std::ssize(rows.digests); ++row) {
      file->append_row(rows.row(row));
    }
    progress.update(step.progress);
    return true;
  };
  opened.engine->run(*opened.model, script, min64(setup.batch(), script.tokens()),
                     {.watch = {.values = writes}, .on_step = on_step});
  if (file) {
    file->commit();
  }

  const std::string in_effect = opened.setup.with_batch_cut(script.tokens()).to_string();
  if (arguments.has("--json")) {
    std::vector<size_t> lengths;
    std::ranges::transform(input.tokens, std::back_inserter(lengths), std::ranges::size);
    print_json({{"shape", {count, width}},
                {"lengths", input.is_of_lines ? std::optional(lengths) : std::nullopt},
                {"digest", digest.hex()},
                {"setup", in_effect}});
  } else {
    fmt::print(output(), "float32 [{}, {}], digest {}, with {}\n", count, width, digest.hex(),
               in_effect);
  }
  return kSuccess;
}

Exit logits(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const ModelOnEngine opened(arguments, setup);
  opened.model->expect_logits("this command");
  return write_outputs(arguments, setup, opened);
}

Exit embed(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const ModelOnEngine opened(arguments, setup);
  if (!opened.info.embeds) {
    refuse("{} is not an embedding model; `logits` takes it", opened.info.name);
  }
  if (!opened.model->is_readable()) {
    fmt::print(stderr, "Lockstep cannot run this model, so its embeddings are not normalised.\n");
  }
  return write_outputs(arguments, setup, opened);
}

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

/// `on_chunk` sees the figures so far after each chunk.
Perplexity measure_perplexity(const ModelOnEngine& opened,
                              const std::shared_ptr<const ChunkedText>& text,
                              const std::function<void(const Perplexity&)>& on_chunk) {
  Perplexity perplexity;
  const auto on_step = [&](const RunStep& step) {
    const std::vector<TraceRow>& outputs = step.trace.outputs;
    std::vector<double> losses(outputs.size());
    opened.engine->pool().for_each(std::ssize(outputs), [&](int64_t row, int /*worker*/) {
      const std::span<const float> logits = step.trace.logits()->row(row);
      losses[row] =
          outputs[row].target < 0 ? 0 : log_partition(logits) - logits[outputs[row].target];
    });
    for (size_t row = 0; row < outputs.size(); ++row) {
      if (outputs[row].target >= 0 &&
          perplexity.add(losses[row], text->scored_in(outputs[row].sequence))) {
        on_chunk(perplexity);
      }
    }
    return true;
  };
  const int64_t batch = min64(opened.setup.batch(), std::ssize(text->tokens()));
  opened.engine->run(*opened.model, script_of(text, 0, text->chunks()), batch,
                     {.watch = {.values = true}, .on_step = on_step});
  return perplexity;
}

Exit perplexity(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const ChunkedInput input = chunked_input(arguments);
  const ModelOnEngine opened(arguments, setup);
  opened.model->expect_logits("perplexity");
  const auto text = std::make_shared<const ChunkedText>(chunk_input(opened.info, input));
  const bool json = arguments.has("--json");

  Progress progress("perplexity");
  const Perplexity result = measure_perplexity(opened, text, [&](const Perplexity& so_far) {
    if (!json) {
      progress.erase();
      fmt::print(output(), "[{}] {:.4f}\n", so_far.chunks().size(), so_far.value());
      std::fflush(output());
    }
    progress.update(static_cast<double>(so_far.chunks().size()) /
                    static_cast<double>(text->chunks()));
  });

  const std::string in_effect = opened.setup.with_batch_cut(std::ssize(text->tokens())).to_string();
  if (json) {
    print_perplexity(result, in_effect);
  } else {
    fmt::print(output(), "Perplexity {:.4f} +/- {:.4f} over {} predictions, with {}\n",
               result.value(), result.standard_error(), with_commas(result.predictions()),
               in_effect);
  }
  return kSuccess;
}

/// The last may be short.
std::vector<Sequence> read_sequences(const Arguments& arguments, Model& model) {
  constexpr int64_t kUsualLength = 512;
  InputSequences input = input_sequences(arguments, info_of(model), false);
  if (input.is_of_lines) {
    input.tokens.resize(
        min64(std::ssize(input.tokens), arguments.count("--chunks", std::ssize(input.tokens))));
    for (Sequence& sequence : input.tokens) {
      sequence.resize(
          min64(std::ssize(sequence), arguments.count("--ctx-size", std::ssize(sequence), 2)));
    }
    return input.tokens;
  }
  const std::vector<Token>& tokens = input.tokens.front();
  const int64_t length =
      arguments.count("--ctx-size", min64(kUsualLength, model.config().context), 2);
  const int64_t most = arguments.count("--chunks", std::ssize(tokens));
  std::vector<Sequence> sequences;
  for (std::span left(tokens); !left.empty() && std::ssize(sequences) < most;) {
    const auto sequence = left.first(min64(length, std::ssize(left)));
    sequences.emplace_back(sequence.begin(), sequence.end());
    left = left.subspan(sequence.size());
  }
  return sequences;
}

double parse_scale(const std::string& text) {
  const double scale = parse_real(text, 0);
  if (scale > std::numeric_limits<float>::max()) {
    refuse("{} is past the range of F32", printable(text));
  }
  return scale;
}

RawTensor stored(const Shape& shape, std::span<const float> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  RawTensor tensor{.dtype = "F32", .bytes = {bytes.begin(), bytes.end()}};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    tensor.shape.push_back(shape[axis]);
  }
  return tensor;
}

Exit gradients(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  if (arguments.has("--batch") || arguments.has("--ubatch")) {
    refuse(
        "--batch does not apply: weight gradients are sums over the batch, which is all the "
        "chunks");
  }
  const std::optional<double> given_scale = arguments.parsed("--scale", parse_scale);
  if (arguments.has("--output")) {
    const std::string file = output_file(arguments);
    with_context("--output", [&] { const AtomicFile writable(file); });
  }
  Runtime runtime(registry(), setup.runtime_options());
  const std::unique_ptr<SharedModel> shared = load_model(arguments);
  Model& model = shared->model();
  warn_of_idle_choices(setup.idle_choices(runtime), setup.in_effect(runtime), *shared);
  const std::vector<Sequence> sequences = read_sequences(arguments, model);
  const GradientGraph graph(model, longest_of(sequences), GradientsOf::kWeights);
  const auto scale = static_cast<float>(given_scale.value_or(mean_scale(sequences)));

  GradientPass pass(graph, model.weights(), runtime, std::ssize(sequences));
  const double loss = pass.run(sequences, scale);

  Digest digest;
  SafetensorsFile file;
  int64_t not_finite = 0;
  for (const GradientGraph::Gradient& gradient : graph.gradients()) {
    const std::span<const float> values = pass.values(gradient.value);
    add_row(digest, values);
    not_finite += std::ranges::count_if(values, [](float value) { return !std::isfinite(value); });
    if (arguments.has("--output")) {
      file.tensors[gradient.name] =
          stored(model.source().tensors.at(gradient.name).type.shape, values);
    }
  }
  if (arguments.has("--output")) {
    write_safetensors(arguments.text("--output"), file);
  }
  const int64_t tokens = pass.plan().capacity.tokens;
  const std::string in_effect = setup.in_effect(runtime).with_batch_cut(tokens, tokens).to_string();
  if (arguments.has("--json")) {
    print_json({{"loss", loss},
                {"scale", scale},
                {"sequences", sequences.size()},
                {"digest", digest.hex()},
                {"setup", in_effect}});
  } else {
    fmt::print(output(), "loss {:.6f}; the gradients of {} weights have digest {}, with {}\n", loss,
               with_commas(std::ssize(graph.gradients())), digest.hex(), in_effect);
  }
  if (not_finite > 0) {
    fmt::print(stderr, "{} of the gradients' values are not finite.\n", with_commas(not_finite));
  }
  return not_finite > 0 ? kCheckFailed : kSuccess;
}

void print_tokens(const Arguments& arguments, const ModelInfo& info,
                  const std::function<std::optional<std::string>(Token)>& spelling) {
  const InputSequences input = input_sequences(arguments, info, false);
  if (arguments.has("--json")) {
    print_json(input.is_of_lines ? Json{{"sequences", input.tokens}}
                                 : Json{{"tokens", input.tokens.front()}});
    return;
  }
  for (const std::vector<Token>& tokens : input.tokens) {
    fmt::print(output(), "{}", &tokens == input.tokens.data() ? "" : "\n");
    for (const Token token : tokens) {
      const std::optional<std::string> text = spelling(token);
      fmt::print(output(), "{:>7}{}\n", token, text ? "  " + json_line(*text) : "");
    }
  }
}

Exit tokenize(const Arguments& arguments) {
  if (const Setup setup = read_setup(arguments); setup.names_program()) {
    ModelOnEngine opened(arguments, setup);
    opened.info.encode = [&](const std::string& text, bool parse_special) {
      return opened.engines.tokenize(*opened.model, setup, text, parse_special);
    };
    print_tokens(arguments, opened.info,
                 [&](Token token) { return opened.model->token_text(token); });
    return kSuccess;
  }
  // Only the vocabulary is read, so the file may have any architecture, or no weights at all.
  ModelSource source = open_or_download(arguments.text("--model"), {});
  if (source.add_tokenizer) {
    source.add_tokenizer(source.metadata);
  }
  const Tokenizer tokenizer = with_context(source.name, [&] { return Tokenizer(source.metadata); });
  const ModelInfo info{
      source.name, tokenizer.size(), 0, [&](const std::string& text, bool parse_special) {
        return EncodedText{tokenizer.encode(text, {.parse_special = parse_special})};
      }};
  print_tokens(arguments, info, [&](Token token) { return tokenizer.decode({&token, 1}); });
  return kSuccess;
}

Exit convert(const Arguments& arguments) {
  const std::string path = output_file(arguments);
  const std::unique_ptr<SharedModel> shared = load_model(arguments);
  Model& model = shared->model();
  ModelSource source = model.source();
  complete_metadata(source);
  Progress progress("convert");
  int64_t bytes = 0;
  write_gguf(source, path, [&](int64_t done, int64_t total) {
    bytes = total;
    progress.update(static_cast<double>(done) / static_cast<double>(total));
  });
  progress.erase();
  warn_of_ignored_keys(model);
  const std::string_view type = name_of(main_type(source));
  if (arguments.has("--json")) {
    print_json({{"file", path}, {"type", type}, {"tensors", source.tensors.size()}});
  } else {
    fmt::print(output(), "{}: {} tensors, {} of {} weights\n", path, source.tensors.size(),
               human_bytes(bytes), type);
  }
  return kSuccess;
}

}  // namespace

Command logits_command() {
  const Flags own = {{"--output", "-o", "FILE", "Writes float32 [tokens, vocabulary] as .npy"},
                     json_flag()};
  return {"logits", "Compute every token's logits, and their digest",
          "lockstep logits -m synth:tiny --tokens 1,2,3 -o logits.npy",
          model_flags() + input_flags() + own + setup_flags(), logits};
}

Command embed_command() {
  const Flags own = {{"--output", "-o", "FILE", "Writes float32 [inputs, width] as .npy"},
                     json_flag()};
  return {"embed", "Compute the embedding of each line of a text, and their digest",
          "lockstep embed -m synth:tiny-bert -p 'the tea is hot' -o embeddings.npy",
          model_flags() + input_flags() + own + setup_flags(), embed};
}

Command perplexity_command() {
  return {"perplexity",
          "Measure perplexity as llama-perplexity does, with the running value after each chunk",
          "lockstep perplexity -m synth:tiny --chunks 2",
          model_flags() + chunk_flags() + Flags{json_flag()} + setup_flags(), perplexity};
}

Command gradients_command() {
  const Flags own = {
      {"--scale", "", "X", "Multiplies the sum of the tokens' losses (default: makes it a mean)"},
      {"--output", "-o", "FILE", "Writes each weight's gradient as safetensors, by its GGUF name"},
      json_flag()};
  return {"gradients", "Compute the loss of next-token prediction, and every weight's gradient",
          "lockstep gradients -m synth:tiny --type f32 --tokens 1,2,3 -o gradients.safetensors",
          model_flags() + chunk_flags() + own + setup_flags(), gradients};
}

Command tokenize_command() {
  const Flags own = {
      {"--engine", "", "NAME", "Whose tokenizer: lockstep (default), llama.cpp or exec:PATH"},
      {"--llama-build", "", "NAME", "Another build of llama.cpp"},
      json_flag()};
  return {"tokenize", "Print the tokens of a text, each with its spelling",
          "lockstep tokenize -m synth:tiny -p 'the tea is hot'",
          Flags{model_flag()} + input_flags() + own, tokenize};
}

Command convert_command() {
  return {"convert",
          "Write a model as a GGUF file that llama.cpp loads",
          "lockstep convert -m synth:tiny --type q8_0 -o tiny.gguf",
          {model_flag(),
           type_flag(),
           {"--output", "-o", "FILE", "The file to write", true},
           json_flag()},
          convert};
}

}  // namespace lockstep::cli
