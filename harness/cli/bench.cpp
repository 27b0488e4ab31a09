// `bench`: the speed of a model.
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
#include "harness/setup/axes.h"
#include "harness/support/files.h"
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

/// An engine that goes back only to a checkpoint may hold a part of the depth already.
void fill(EngineSession& session, const Load& load, int64_t vocabulary) {
  math::Random random(0, "depth");
  for (int32_t sequence = 0; load.depth > 0 && sequence < load.sequences; ++sequence) {
    std::vector<BatchToken> tokens(load.depth);
    for (BatchToken& entry : tokens) {
      entry = {static_cast<Token>(random.below(vocabulary)), sequence, false};
    }
    if (const size_t held = session.tokens(sequence).size(); held < tokens.size()) {
      session.time(std::span(tokens).subspan(held), session.batch());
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

SessionLimits Load::limits() const {
  const int64_t widest = min64(batch, tokens * sequences);
  return {max64(widest, min64(depth, kFillingBatch)),
          all_outputs ? widest : min64(widest, sequences), depth + tokens, sequences, depth > 0};
}

Speed measure(const ModelOnEngine& opened, const Load& load, int64_t repetitions) {
  if (load.tokens == 0) {
    return {};
  }
  const Watch watch{load.traced ? Watch::Nodes::kAll : Watch::Nodes::kResults};
  const std::unique_ptr<EngineSession> session =
      opened.engine->open_session(*opened.model, {load.limits(), watch});
  const std::vector<BatchToken> tokens = timed_tokens(load, opened.info.vocabulary);
  Progress progress(load.name);
  std::vector<double> seconds;
  for (int64_t run = 0; run <= repetitions; ++run) {
    fill(*session, load, opened.info.vocabulary);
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

struct Loads {
  Load prefill;
  Load decoding;
  int64_t repetitions;

  void check(const ModelInfo& info) const {
    if (info.embeds &&
        (decoding.tokens > 0 || prefill.depth > 0 || prefill.tokens > prefill.batch)) {
      refuse(
          "{} is an embedding model, so only one whole input can be timed: give -n 0, and a -p "
          "that fits a batch",
          info.name);
    }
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

void check_loads(const Loads& loads, const ModelOnEngine& opened) {
  if (loads.prefill.traced &&
      (loads.prefill.depth > 0 || !opened.engine->can(Capability::kTransparent))) {
    refuse("--trace is for our own engine, from an empty cache");
  }
  loads.check(opened.info);
  opened.engine->require(Capability::kTimer);
}

Exit bench_model(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const Loads loads = read_loads(arguments, setup);
  const ModelOnEngine opened(arguments, setup);
  check_loads(loads, opened);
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

/// The commas between devices are those of one setup, and a file's name may have one.
std::vector<std::string> values_of(const Arguments& arguments, const std::string& flag) {
  const std::string text = arguments.text(flag);
  if (flag == "--devices" || (flag == "--model" && path_exists(text))) {
    return {text};
  }
  const bool is_axis = std::ranges::count(axes(), flag.substr(2), &Axis::name) > 0;
  return is_axis ? listed_values(flag.substr(2), text) : split(text, ',');
}

/// Every combination of the values of these flags.
std::vector<Arguments> combinations(const Arguments& arguments,
                                    const std::vector<std::string>& flags) {
  std::vector<Arguments> all = {arguments};
  for (const std::string& flag : flags) {
    std::vector<Arguments> more;
    for (const Arguments& one : all) {
      for (const std::string& value : values_of(arguments, flag)) {
        more.push_back(one.with(flag, value));
      }
    }
    all = std::move(more);
  }
  return all;
}

/// llama-bench's names: pp512, tg128 @ d4096.
std::string test_name(const Load& load) {
  return fmt::format("{}{}{}{}", load.all_outputs ? "tg" : "pp", load.tokens,
                     load.depth > 0 ? fmt::format(" @ d{}", load.depth) : "",
                     load.sequences > 1 ? fmt::format(" x {}", load.sequences) : "");
}

/// As in llama-bench, each prompt and each generation is a test of its own.
std::vector<Loads> tests_of(const Arguments& arguments, const Setup& setup) {
  const Arguments full = arguments.with("--n-prompt", arguments.text("--n-prompt", "512"))
                             .with("--n-gen", arguments.text("--n-gen", "128"))
                             .with("--depth", arguments.text("--depth", "0"))
                             .with("--sequences", arguments.text("--sequences", "1"));
  std::vector<Loads> tests;
  for (const Arguments& deep : combinations(full, {"--depth"})) {
    for (const Arguments& one :
         combinations(deep.with("--n-gen", "0").with("--sequences", "1"), {"--n-prompt"})) {
      if (one.text("--n-prompt") != "0") {
        tests.push_back(read_loads(one, setup));
      }
    }
    for (const Arguments& one :
         combinations(deep.with("--n-prompt", "0"), {"--n-gen", "--sequences"})) {
      if (one.text("--n-gen") != "0") {
        tests.push_back(read_loads(one, setup));
      }
    }
  }
  return tests.empty()
             ? std::vector{read_loads(full.with("--n-prompt", "0").with("--n-gen", "0"), setup)}
             : tests;
}

/// `listed` are the flags that have several values.
Exit bench_table(const Arguments& arguments, std::vector<std::string> listed) {
  const std::string format = arguments.text("--output", arguments.has("--json") ? "json" : "text");
  if (format != "md" && format != "json" && format != "text") {
    refuse_unknown("format of --output", format, {"md", "json", "text"});
  }
  std::erase_if(listed, [](const std::string& flag) {
    return flag == "--n-prompt" || flag == "--n-gen" || flag == "--depth" || flag == "--sequences";
  });
  Table table{{"model", "setup", "test", "t/s"}, {}, 3};
  std::vector<Json> rows;
  for (const Arguments& one : combinations(arguments, listed)) {
    const Setup setup = read_setup(one);
    const std::vector<Loads> tests = tests_of(one, setup);
    const ModelOnEngine opened(one, setup);
    const std::string model =
        one.text("--model") + (one.has("--type") ? ", " + one.text("--type") : "");
    for (const Loads& loads : tests) {
      check_loads(loads, opened);
      const Load& load = loads.prefill.tokens > 0 ? loads.prefill : loads.decoding;
      const Speed speed = measure(opened, load, loads.repetitions);
      table.rows.push_back({model, opened.setup.to_string(), test_name(load),
                            fmt::format("{:.2f} +/- {:.2f}", speed.mean, speed.deviation)});
      rows.push_back({{"model", model},
                      {"setup", opened.setup.to_string()},
                      {"test", test_name(load)},
                      {"speed", speed.mean},
                      {"deviation", speed.deviation}});
    }
  }
  fmt::print(output(), "{}",
             format == "json" ? json_line({{"tests", rows}}) + "\n"
             : format == "md" ? table.to_markdown()
                              : table.to_text());
  return kSuccess;
}

Exit bench(const Arguments& arguments) {
  if (arguments.has("cases") == arguments.has("--model")) {
    refuse("give either --model or a file of op cases");
  }
  if (arguments.has("cases")) {
    return bench_ops(arguments);
  }
  std::vector<std::string> listed = arguments.flags();
  std::erase_if(listed, [&](const std::string& flag) {
    return arguments.all(flag).empty() || values_of(arguments, flag).size() < 2;
  });
  return listed.empty() && !arguments.has("--output") ? bench_model(arguments)
                                                      : bench_table(arguments, listed);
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
      {"--output", "-o", "FORMAT", "Prints a table, as lists of values do: md, json or text"},
      json_flag()};
  return {"bench", "Time prefill and decoding, in tokens a second; or single ops",
          "lockstep bench -m synth:135m --type q8_0 -t 2", model_flags(false) + own + setup_flags(),
          bench};
}

}  // namespace lockstep::cli
