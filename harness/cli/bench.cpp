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
#include "harness/cli/supervisor.h"
#include "harness/engines/native/op_runner.h"
#include "harness/run/cases/case_file.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"
#include "harness/support/text.h"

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

void fill(EngineSession& session, const Load& load, int64_t vocabulary) {
  math::Random random(0, "depth");
  for (int32_t sequence = 0; load.depth > 0 && sequence < load.sequences; ++sequence) {
    std::vector<BatchToken> tokens(load.depth);
    for (BatchToken& entry : tokens) {
      entry = {static_cast<Token>(random.below(vocabulary)), sequence, false};
    }
    session.time(tokens, session.batch());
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

SessionLimits Load::limits() const {
  const int64_t widest = min64(batch, tokens * sequences);
  return {max64(widest, min64(depth, kFillingBatch)),
          all_outputs ? widest : min64(widest, sequences), depth + tokens, sequences};
}

Speed measure(const ModelOnEngine& opened, const Load& load, int64_t repetitions) {
  if (load.tokens == 0) {
    return {};
  }
  const Watch watch{load.traced ? Watch::Nodes::kAll : Watch::Nodes::kResults};
  const std::unique_ptr<EngineSession> session =
      opened.engine->open_session(*opened.model, {load.limits(), watch});
  fill(*session, load, opened.info.vocabulary);
  const std::vector<BatchToken> tokens = timed_tokens(load, opened.info.vocabulary);
  Progress progress(load.name);
  std::vector<double> seconds;
  for (int64_t run = 0; run <= repetitions; ++run) {
    seconds.push_back(session->time(tokens, load.batch));
    for (int32_t sequence = 0; sequence < load.sequences; ++sequence) {
      session->truncate(sequence, load.depth);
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
int64_t bytes_moved(const OpInstance& instance) {
  int64_t bytes = instance.output_type().bytes();
  for (const Operand& operand : instance.operands) {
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
    fmt::print(output(), "A copy moves {:.1f} GB/s.\n{:>10} {:>8} {:>8}  case\n", copy / 1e9, "ms",
               "GB/s", "of copy");
  }
  std::vector<Json> rows;
  for (const Case& test_case : cases) {
    const auto& spec = std::get<OpCase>(test_case.spec);
    const OpInstance instance =
        with_context(test_case.name, [&] { return make_instance(test_case.name, spec, 0); });
    const OpTiming timing = time_instance(instance, calls, runtime);
    const int64_t bytes = bytes_moved(instance);
    const double bandwidth = static_cast<double>(bytes) / timing.seconds;
    rows.push_back({{"case", test_case.name},
                    {"kernel", timing.kernel},
                    {"seconds", timing.seconds},
                    {"bytes", bytes},
                    {"share", bandwidth / copy}});
    if (!json) {
      fmt::print(output(), "{:>10.3f} {:>8.1f} {:>7.0f}%  {}\n", 1e3 * timing.seconds,
                 bandwidth / 1e9, 100 * bandwidth / copy, test_case.name);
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

  void check(const ModelInfo& info) const {
    with_context("--depth", [&] { info.check_length(prefill.depth); });
    with_context("--n-prompt", [&] { info.check_length(prefill.depth + prefill.tokens); });
    with_context("--n-gen", [&] { info.check_length(decoding.depth + decoding.tokens); });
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
  return {{"prefill", prompt, setup.batch(), false, depth, 1, traced},
          {"decoding", generated, sequences, true, depth, sequences, traced},
          arguments.count("--repetitions", 3)};
}

/// What is said of a run besides its speeds, as JSON and as text.
struct BenchFacts {
  Json json;
  std::string heading;
  std::string footer;
};

/// An engine's memory if it tells that, and else its libraries.
BenchFacts bench_facts(const ModelOnEngine& opened, const Loads& loads) {
  const std::string setup = opened.setup.with_batch_cut(max64(loads.prefill.tokens, 1)).to_string();
  const int64_t before = resident_memory();
  const std::unique_ptr<EngineSession> session = opened.engine->open_session(
      *opened.model, {(loads.prefill.tokens > 0 ? loads.prefill : loads.decoding).limits()});
  const std::optional<Footprint> plan = session->footprint();
  const int64_t resident = resident_memory();
  if (!plan) {
    const Facts& facts = opened.engine->description().facts;
    return {{{"setup", setup}, {"facts", facts}},
            fmt::format("{}, with {}", opened.model->name().model, setup),
            "  " + library_words(facts)};
  }
  const std::string_view type = name_of(main_type(opened.model->model().source()));
  return {{{"type", type},
           {"setup", setup},
           {"plan", footprint_json(*plan)},
           {"resident_before", before},
           {"resident", resident}},
          fmt::format("{}, {}, with {}", opened.info.name, type, setup),
          fmt::format("{}  the process holds {} of the host's memory, {} before loading",
                      footprint_text(*plan), human_bytes(resident), human_bytes(before))};
}

Exit bench_model(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const Loads loads = read_loads(arguments, setup);
  const ModelOnEngine opened(arguments, setup);
  if (loads.prefill.traced &&
      (loads.prefill.depth > 0 || !opened.engine->can(Capability::kTransparent))) {
    refuse("--trace is for our own engine, from an empty cache");
  }
  loads.check(opened.info);
  opened.engine->require(Capability::kTimer);
  BenchFacts facts = bench_facts(opened, loads);
  const Speed prefill = measure(opened, loads.prefill, loads.repetitions);
  const Speed decoding = measure(opened, loads.decoding, loads.repetitions);
  if (arguments.has("--json")) {
    facts.json.update({{"pp", prefill.mean},
                       {"pp_deviation", prefill.deviation},
                       {"tg", decoding.mean},
                       {"tg_deviation", decoding.deviation}});
    print_json(facts.json);
    return kSuccess;
  }
  fmt::print(output(), "{}\n", facts.heading);
  for (const auto& [load, speed] :
       {std::pair(loads.prefill, prefill), std::pair(loads.decoding, decoding)}) {
    if (load.tokens > 0) {
      fmt::print(output(), "  {:<8} {:>6} tokens {:>10.1f} +/- {:.1f} tokens/s\n", load.name,
                 load.tokens * load.sequences, speed.mean, speed.deviation);
    }
  }
  fmt::print(output(), "{}\n", facts.footer);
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
