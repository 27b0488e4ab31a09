// `bench`: the speed of a model, or of single ops.
#include <cmath>
#include <functional>
#include <string>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/inference/perplexity.h"
#include "engine/inference/session.h"
#include "engine/math/random.h"
#include "engine/models/open.h"
#include "engine/runtime/footprint.h"
#include "harness/cli/command.h"
#include "harness/cli/flags.h"
#include "harness/outside/session.h"
#include "harness/outside/shared_model.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/problem_run.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"
#include "harness/support/text.h"
#include "harness/trace/tracer.h"

namespace lockstep::cli {
namespace {

struct Speed {
  double mean = 0;  ///< Tokens a second.
  double deviation = 0;
};

/// As in llama-bench: random tokens, logits for the last token of a prompt and for every generated
/// one, and one run to warm up.
struct Load {
  const char* name;
  int64_t tokens;  ///< Of each sequence. The sequences take turns.
  int64_t batch;
  bool all_outputs = false;
  int64_t depth = 0;  ///< Tokens that each sequence holds before the clock starts.
  int64_t sequences = 1;
  bool traced = false;

  SessionLimits limits() const;
};

/// So many tokens at once fill the cache to its depth.
constexpr int64_t kFillingBatch = 512;

std::vector<BatchToken> timed_tokens(const Load& load, int64_t vocabulary) {
  math::Random random(0, "bench");
  std::vector<BatchToken> tokens;
  for (int64_t step = 0; step < load.tokens; ++step) {
    for (int32_t sequence = 0; sequence < load.sequences; ++sequence) {
      tokens.push_back({static_cast<Token>(random.below(vocabulary)), sequence,
                        load.all_outputs || step + 1 == load.tokens});
    }
  }
  return tokens;
}

void fill(Stage& stage, const Load& load, int64_t vocabulary) {
  math::Random random(0, "depth");
  for (int32_t sequence = 0; sequence < load.sequences; ++sequence) {
    for (int64_t left = load.depth; left > 0; left -= stage.batch()) {
      std::vector<BatchToken> batch(min64(left, stage.batch()));
      for (BatchToken& entry : batch) {
        entry = {static_cast<Token>(random.below(vocabulary)), sequence, false};
      }
      stage.evaluate(batch);
    }
  }
}

/// The first run is left out.
Speed speed_of(const Load& load, std::span<const double> seconds) {
  Mean speed;
  for (const double run : seconds.subspan(1)) {
    speed.add(static_cast<double>(load.tokens * load.sequences) / run);
  }
  return {speed.value(), speed.standard_error() * std::sqrt(static_cast<double>(speed.count()))};
}

/// Runs the tokens `runs` times in one session, and calls `on_run` with the seconds of each.
void run_repeatedly(Model& model, Runtime& runtime, const Load& load, int64_t runs,
                    const std::function<void(double)>& on_run) {
  const std::vector<BatchToken> tokens = timed_tokens(load, model.config().vocabulary);
  if (load.traced) {
    Stopwatch stopwatch;
    const auto proceed = [&](const Trace& trace) {
      if (trace.nodes.front().digests.size() % tokens.size() == 0) {
        on_run(stopwatch.seconds());
        stopwatch = {};
      }
      return true;
    };
    record_trace(model, runtime, std::vector(runs, Pass{tokens}), load.batch, {.proceed = proceed});
    return;
  }
  OwnStage stage(model, runtime, load.limits(), {});
  fill(stage, load, model.config().vocabulary);
  for (int64_t run = 0; run < runs; ++run) {
    for (int32_t sequence = 0; sequence < load.sequences; ++sequence) {
      stage.truncate(sequence, load.depth);
    }
    const Stopwatch stopwatch;
    for (std::span left(tokens); !left.empty();) {
      const auto batch = left.first(min64(load.batch, std::ssize(left)));
      stage.session().stream(batch, [](Place, std::span<const float>) {});
      left = left.subspan(batch.size());
    }
    on_run(stopwatch.seconds());
  }
}

SessionLimits Load::limits() const {
  const int64_t widest = min64(batch, tokens * sequences);
  return {max64(widest, min64(depth, kFillingBatch)),
          all_outputs ? widest : min64(widest, sequences), depth + tokens, sequences};
}

Speed measure(Model& model, Runtime& runtime, const Load& load, int64_t repetitions) {
  if (load.tokens == 0) {
    return {};
  }
  Progress progress(load.name);
  std::vector<double> seconds;
  run_repeatedly(model, runtime, load, repetitions + 1, [&](double run) {
    seconds.push_back(run);
    progress.update(static_cast<double>(seconds.size()) / static_cast<double>(repetitions + 1));
  });
  return speed_of(load, seconds);
}

/// The engine times itself, so the protocol's own cost is left out.
Speed measure(Engine& engine, const Load& load, int64_t repetitions) {
  if (!engine.has("timer") || !engine.has("cache")) {
    throw Unavailable(fmt::format("{} does not time itself", engine.name()));
  }
  if (load.tokens == 0) {
    return {};
  }
  OutsideSession session(engine, load.limits(), false);
  fill(session, load, engine.vocabulary());
  std::vector<TraceRow> rows;
  std::vector<bool> outputs;
  for (const BatchToken& entry : timed_tokens(load, engine.vocabulary())) {
    const auto position = static_cast<int32_t>(load.depth + std::ssize(rows) / load.sequences);
    rows.push_back({entry.sequence, position, entry.token});
    outputs.push_back(entry.output);
  }
  Progress progress(load.name);
  std::vector<double> seconds;
  for (int64_t run = 0; run <= repetitions; ++run) {
    seconds.push_back(engine.time(rows, outputs, load.batch));
    for (int32_t sequence = 0; sequence < load.sequences; ++sequence) {
      engine.act("truncate", sequence, {{"length", load.depth}});
    }
    progress.update(static_cast<double>(run + 1) / static_cast<double>(repetitions + 1));
  }
  return speed_of(load, seconds);
}

/// Indented lines.
std::string footprint_text(const Footprint& footprint) {
  std::string text;
  for (const auto& [name, device] : footprint.devices) {
    std::vector<std::string> parts;
    for (const auto& [what, bytes] :
         {std::pair("weights", device.weights), std::pair("dequantised", device.dequantised),
          std::pair("KV cache", device.kv_cache), std::pair("scratch", device.scratch)}) {
      if (bytes > 0) {
        parts.push_back(fmt::format("{} {}", what, human_bytes(bytes)));
      }
    }
    const std::vector<int64_t> layers(device.layers.begin(), device.layers.end());
    text += fmt::format("  {:<8} {}{}\n", name, join(parts),
                        layers.empty() ? ""
                                       : fmt::format("; layer{} {}", layers.size() > 1 ? "s" : "",
                                                     join(ranges_of(layers))));
  }
  text += fmt::format("  a full batch takes {} kernel calls and {} transfers ({})\n",
                      footprint.kernel_calls, footprint.transfers,
                      human_bytes(footprint.transferred_bytes));
  for (const auto& [backend, ops] : footprint.fallbacks) {
    text += fmt::format("  {} leaves to {}: {}\n", backend->name, backend->exact_sibling,
                        join({ops.begin(), ops.end()}));
  }
  return text;
}

Json footprint_json(const Footprint& footprint) {
  Json devices = Json::object();
  for (const auto& [name, device] : footprint.devices) {
    devices[name] = {{"layers", device.layers},     {"bytes", device.bytes()},
                     {"weights", device.weights},   {"dequantised", device.dequantised},
                     {"kv_cache", device.kv_cache}, {"scratch", device.scratch}};
  }
  Json fallbacks = Json::object();
  for (const auto& [backend, ops] : footprint.fallbacks) {
    fallbacks[backend->name] = ops;
  }
  return {{"devices", devices},
          {"kernel_calls", footprint.kernel_calls},
          {"transfers", footprint.transfers},
          {"transferred_bytes", footprint.transferred_bytes},
          {"fallbacks", fallbacks}};
}

/// Bytes read and written a second, by a copy that is far larger than any cache.
double copy_bandwidth(Runtime& runtime, int64_t calls) {
  constexpr int64_t kBytes = int64_t{1} << 29;
  Device& device = *runtime.device_slot_of({}).device;
  Stream& stream = runtime.stream(device);
  const Buffer memory = device.allocate(2 * kBytes, "a copy to time");
  stream.fill(memory.get(), std::byte{1}, 2 * kBytes);
  stream.finish();
  const Stopwatch stopwatch;
  for (int64_t call = 0; call < calls; ++call) {
    stream.copy({memory.get(), memory.get() + kBytes, kBytes});
  }
  stream.finish();
  return static_cast<double>(2 * kBytes * calls) / stopwatch.seconds();
}

/// Each operand once, and the output.
int64_t bytes_moved(const Problem& problem) {
  int64_t bytes = output_type(problem).bytes();
  for (const Operand& operand : problem.operands) {
    bytes += operand.tensor.type().bytes();
  }
  return bytes;
}

/// Times each op case of the argument "cases" in one batch, under the setup of the flags.
Exit bench_ops(const Arguments& arguments) {
  for (const char* flag : {"--batch", "--ubatch", "--type", "--kv-type", "--n-prompt", "--n-gen",
                           "--depth", "--sequences", "--trace"}) {
    if (arguments.has(flag)) {
      refuse("{} does not go with a file of op cases, which have their own sizes and types", flag);
    }
  }
  const Setup setup = read_setup(arguments);
  const int64_t calls = arguments.count("--repetitions", 20);
  std::vector<Case> cases = read_cases({arguments.text("cases")}, registry());
  std::erase_if(cases, std::mem_fn(&Case::has_model));
  if (cases.empty()) {
    refuse("{} has no op case to time", arguments.text("cases"));
  }
  Runtime runtime(registry(), setup.runtime_options());
  const double copy = copy_bandwidth(runtime, calls);
  const bool json = arguments.has("--json");
  if (!json) {
    fmt::print("A copy moves {:.1f} GB/s.\n{:>10} {:>8} {:>8}  case\n", copy / 1e9, "ms", "GB/s",
               "of copy");
  }
  std::vector<Json> rows;
  for (const Case& subject : cases) {
    const auto& question = std::get<OpCase>(subject.question);
    const Problem problem =
        with_context(subject.name, [&] { return make_problem(subject.name, question, 0); });
    const OpTiming timing = time_problem(problem, question.layout, calls, runtime);
    const int64_t bytes = bytes_moved(problem);
    const double bandwidth = static_cast<double>(bytes) / timing.seconds;
    rows.push_back({{"case", subject.name},
                    {"kernel", timing.kernel},
                    {"seconds", timing.seconds},
                    {"bytes", bytes},
                    {"share", bandwidth / copy}});
    if (!json) {
      fmt::print("{:>10.3f} {:>8.1f} {:>7.0f}%  {}\n", 1e3 * timing.seconds, bandwidth / 1e9,
                 100 * bandwidth / copy, subject.name);
    }
  }
  if (json) {
    print_json({{"copy", copy}, {"ops", rows}});
  }
  return kSuccess;
}

struct Loads {
  Load prefill;
  Load decoding;
  int64_t repetitions;

  void check(const Lexicon& lexicon) const {
    with_context("--depth", [&] { lexicon.check_length(prefill.depth); });
    with_context("--n-prompt", [&] { lexicon.check_length(prefill.depth + prefill.tokens); });
    with_context("--n-gen", [&] { lexicon.check_length(decoding.depth + decoding.tokens); });
  }
};

Loads read_loads(const Arguments& arguments, const Setup& setup) {
  constexpr int64_t kMostSequences = 1024;
  const int64_t prompt = arguments.count("--n-prompt", 512, 0);
  const int64_t generated = arguments.count("--n-gen", 128, 0);
  const int64_t depth = arguments.count("--depth", 0, 0);
  const int64_t sequences = arguments.count("--sequences", 1, 1, kMostSequences);
  const bool traced = arguments.has("--trace");
  if (prompt == 0 && generated == 0) {
    refuse("--n-prompt and --n-gen are both 0, which leaves nothing to time");
  }
  if (traced && (depth > 0 || setup.is_outside())) {
    refuse("--trace is for our own engine, from an empty cache");
  }
  return {{"prefill", prompt, setup.batch(), false, depth, 1, traced},
          {"decoding", generated, sequences, true, depth, sequences, traced},
          arguments.count("--repetitions", 3)};
}

/// `more` and `footer` are what only one kind of engine has to say, as JSON and as text.
template <typename... Timed>
void measure_and_print(const Arguments& arguments, const Loads& loads, const std::string& heading,
                       Json more, const std::string& footer, Timed&... timed) {
  const Speed prefill = measure(timed..., loads.prefill, loads.repetitions);
  const Speed decoding = measure(timed..., loads.decoding, loads.repetitions);
  if (arguments.has("--json")) {
    more.update({{"pp", prefill.mean},
                 {"pp_deviation", prefill.deviation},
                 {"tg", decoding.mean},
                 {"tg_deviation", decoding.deviation}});
    print_json(more);
    return;
  }
  fmt::print("{}\n", heading);
  for (const auto& [load, speed] :
       {std::pair(loads.prefill, prefill), std::pair(loads.decoding, decoding)}) {
    if (load.tokens > 0) {
      fmt::print("  {:<8} {:>6} tokens {:>10.1f} +/- {:.1f} tokens/s\n", load.name,
                 load.tokens * load.sequences, speed.mean, speed.deviation);
    }
  }
  fmt::print("{}\n", footer);
}

void bench_ours(const Arguments& arguments, const Setup& setup, const Loads& loads) {
  const std::unique_ptr<Model> model = load_model(arguments);
  loads.check(lexicon_of(*model));
  Runtime runtime(registry(), setup.runtime_options());
  warn_of_idle_choices(setup, runtime, model->config());
  const int64_t before = resident_memory();
  std::optional<Session> session(
      std::in_place, *model, runtime,
      (loads.prefill.tokens > 0 ? loads.prefill : loads.decoding).limits());
  const Footprint plan = footprint_of(session->plan());
  const int64_t resident = resident_memory();
  session.reset();

  const std::string in_effect =
      setup.in_effect(runtime, std::max<int64_t>(loads.prefill.tokens, 1)).to_string();
  const std::string_view type = name_of(main_type(model->source()));
  const Json more = {{"type", type},
                     {"setup", in_effect},
                     {"plan", footprint_json(plan)},
                     {"resident_before", before},
                     {"resident", resident}};
  measure_and_print(arguments, loads,
                    fmt::format("{}, {}, with {}", model->source().name, type, in_effect), more,
                    fmt::format("{}  the process holds {} of the host's memory, {} before loading",
                                footprint_text(plan), human_bytes(resident), human_bytes(before)),
                    *model, runtime);
}

void bench_outside(const Arguments& arguments, const Setup& setup, const Loads& loads) {
  const ModelCase question = model_case(arguments);
  SharedModel model(question, {setup}, 0);
  loads.check(model.lexicon());
  Engine& engine = model.engine(setup);
  warn_of_idle_choices(setup, engine);
  const Description& description = engine.description();
  const std::string in_effect =
      description.in_effect(setup, std::max<int64_t>(loads.prefill.tokens, 1)).to_string();
  measure_and_print(arguments, loads, fmt::format("{}, with {}", question.model, in_effect),
                    {{"setup", in_effect}, {"facts", description.facts}},
                    "  " + library_words(description.facts), engine);
}

Exit bench_model(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  (setup.is_outside() ? bench_outside : bench_ours)(arguments, setup, read_loads(arguments, setup));
  return kSuccess;
}

Exit bench(const Arguments& arguments) {
  if (arguments.has("cases") == arguments.has("--model")) {
    refuse("give either --model or a file of op cases");
  }
  return arguments.has("cases") ? bench_ops(arguments) : bench_model(arguments);
}

}  // namespace

Command bench_command() {
  const Flags own = {
      {"cases", "", "FILE", "Op cases to time against a copy of memory, instead of --model"},
      {"--n-prompt", "-p", "N", "Tokens of prefill to time (default: 512)"},
      {"--n-gen", "-n", "N", "Tokens of decoding to time (default: 128)"},
      {"--depth", "-d", "N", "Tokens in the cache before each is timed (default: 0)"},
      {"--sequences", "", "N", "Sequences that decode together (default: 1)"},
      {"--repetitions", "-r", "N", "Timed runs of each (default: 3, and 20 of an op)"},
      {"--trace", "", "", "Records every node's digests meanwhile, as `trace` and `explain` do"},
      json_flag()};
  return {"bench", "Time prefill and decoding, in tokens a second; or single ops",
          "lockstep bench -m synth:135m --type q8_0 -t 2", model_flags(false) + own + setup_flags(),
          bench};
}

}  // namespace lockstep::cli
