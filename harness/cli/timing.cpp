#include "harness/cli/timing.h"

#include <cmath>

#include "engine/inference/perplexity.h"
#include "engine/math/random.h"
#include "harness/outside/session.h"
#include "harness/support/progress.h"
#include "harness/trace/tracer.h"

namespace lockstep::cli {
namespace {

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
      std::vector<BatchToken> batch(smaller(left, stage.batch()));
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
      const auto batch = left.first(smaller(load.batch, std::ssize(left)));
      stage.session().stream(batch, [](Place, std::span<const float>) {});
      left = left.subspan(batch.size());
    }
    on_run(stopwatch.seconds());
  }
}

}  // namespace

SessionLimits Load::limits() const {
  const int64_t widest = smaller(batch, tokens * sequences);
  return {larger(widest, smaller(depth, kFillingBatch)),
          all_outputs ? widest : smaller(widest, sequences), depth + tokens, sequences};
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

}  // namespace lockstep::cli
