// As llama-bench: random tokens from an empty cache, logits for the last token of a prompt and for
// every generated one, and one run to warm up.
#include <cmath>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/inference/perplexity.h"
#include "engine/math/random.h"
#include "engine/models/open.h"
#include "harness/cli/footprint_text.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/op_bench.h"
#include "harness/cli/setup_flags.h"
#include "harness/support/json_text.h"
#include "harness/support/progress.h"
#include "harness/trace/tracer.h"

namespace lockstep::cli {
namespace {

struct Speed {
  double mean = 0;  ///< Tokens a second.
  double deviation = 0;
};

struct Load {
  const char* name;
  int64_t tokens;
  int64_t batch;
  bool all_outputs = false;
  bool traced = false;
};

Pass pass_of(const Model& model, const Load& load) {
  math::Random random(0, "bench");
  Pass pass;
  for (int64_t i = 0; i < load.tokens; ++i) {
    pass.tokens.push_back({static_cast<Token>(random.below(model.config().vocabulary)), 0,
                           load.all_outputs || i + 1 == load.tokens});
  }
  return pass;
}

/// Runs the tokens `runs` times in one session, and calls `on_run` after each.
void run_repeatedly(Model& model, Runtime& runtime, const Load& load, int64_t runs,
                    const std::function<void()>& on_run) {
  const Pass pass = pass_of(model, load);
  if (load.traced) {
    const auto proceed = [&](const Trace& trace) {
      if (std::ssize(trace.nodes.front().digests) % load.tokens == 0) {
        on_run();
      }
      return true;
    };
    record_trace(model, runtime, std::vector(runs, pass), load.batch, {.proceed = proceed});
    return;
  }
  Session session(model, runtime, limits_for(pass.tokens, load.batch));
  for (int64_t run = 0; run < runs; ++run) {
    session.clear();
    session.stream(pass.tokens, [](Place, std::span<const float>) {});
    on_run();
  }
}

Speed measure(Model& model, Runtime& runtime, const Load& load, int64_t repetitions) {
  if (load.tokens == 0) {
    return {};
  }
  Progress progress(load.name);
  Mean speed;
  Stopwatch stopwatch;
  int64_t runs = 0;
  run_repeatedly(model, runtime, load, repetitions + 1, [&] {
    if (runs++ > 0) {
      speed.add(static_cast<double>(load.tokens) / stopwatch.seconds());
    }
    progress.update(static_cast<double>(runs) / static_cast<double>(repetitions + 1));
    stopwatch = {};
  });
  return {speed.value(), speed.standard_error() * std::sqrt(static_cast<double>(repetitions))};
}

struct Memory {
  Footprint plan;
  int64_t resident_before;  ///< The process, with its libraries and drivers.
  int64_t resident;         ///< With the model and a session.
};

Memory memory_for(Model& model, Runtime& runtime, const Load& load) {
  const int64_t before = resident_memory();
  const Session session(model, runtime, limits_for(pass_of(model, load).tokens, load.batch));
  return {footprint_of(session.plan()), before, resident_memory()};
}

Exit bench_model(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const int64_t prompt = arguments.count("--n-prompt", 512, 0);
  const int64_t generated = arguments.count("--n-gen", 128, 0);
  const int64_t repetitions = arguments.count("--repetitions", 3);
  if (prompt == 0 && generated == 0) {
    refuse("--n-prompt and --n-gen are both 0, which leaves nothing to time");
  }
  const std::unique_ptr<Model> model = load_model(arguments);
  with_context("--n-prompt", [&] { model->check_length(prompt); });
  with_context("--n-gen", [&] { model->check_length(generated); });
  Runtime runtime(registry(), setup.runtime_options());
  warn_of_idle_choices(setup, runtime, model->config());
  const bool traced = arguments.has("--trace");
  const Load prefill_load{"prefill", prompt, setup.batch(), false, traced};
  const Load decoding_load{"decoding", generated, 1, true, traced};
  const Memory memory = memory_for(*model, runtime, prompt > 0 ? prefill_load : decoding_load);
  const Speed prefill = measure(*model, runtime, prefill_load, repetitions);
  const Speed decoding = measure(*model, runtime, decoding_load, repetitions);

  const std::string in_effect = setup.in_effect(runtime, std::max<int64_t>(prompt, 1)).to_string();
  const std::string_view type = name_of(main_type(model->source()));
  if (arguments.has("--json")) {
    JsonObject object;
    object.add("pp", prefill.mean)
        .add("pp_deviation", prefill.deviation)
        .add("tg", decoding.mean)
        .add("tg_deviation", decoding.deviation)
        .add("plan", footprint_json(memory.plan))
        .add("resident_before", memory.resident_before)
        .add("resident", memory.resident);
    fmt::print("{}\n", object.add("type", type).add("setup", in_effect).text());
    return kHeld;
  }
  fmt::print("{}, {}, with {}\n", model->source().name, type, in_effect);
  for (const auto& [name, count, speed] :
       {std::tuple("prefill", prompt, prefill), std::tuple("decoding", generated, decoding)}) {
    if (count > 0) {
      fmt::print("  {:<8} {:>6} tokens {:>10.1f} +/- {:.1f} tokens/s\n", name, count, speed.mean,
                 speed.deviation);
    }
  }
  fmt::print("{}  the process holds {} of the host's memory, {} before loading\n",
             footprint_text(memory.plan), human_bytes(memory.resident),
             human_bytes(memory.resident_before));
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
      {"--repetitions", "-r", "N", "Timed runs of each (default: 3, and 20 of an op)"},
      {"--trace", "", "", "Records every node's digests meanwhile, as `trace` and `explain` do"},
      json_flag()};
  return {"bench", "Time prefill and decoding, in tokens a second; or single ops",
          "lockstep bench -m synth:135m --type q8_0 -t 2", model_flags(false) + own + setup_flags(),
          bench};
}

}  // namespace lockstep::cli
