#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"
#include "harness/cli/footprint_text.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/op_bench.h"
#include "harness/cli/setup_flags.h"
#include "harness/cli/timing.h"
#include "harness/outside/shared_model.h"
#include "harness/support/json.h"

namespace lockstep::cli {
namespace {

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
  return kHeld;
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
