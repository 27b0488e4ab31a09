#include "harness/engines/workload.h"

#include <algorithm>

#include "harness/engines/model.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// Under kAll it has a row for each token. Else the whole output is one row.
Trace trace_of(const OpInstance& instance, const OpResult& result, const Watch& watch,
               ThreadPool& pool) {
  const Location location = location_of(instance.node());
  const bool by_token = watch.nodes == Watch::Nodes::kAll;
  const std::span<const float> values =
      by_token || result.cache.empty() ? result.values.values<float>() : result.cache;
  Trace trace;
  for (int32_t row = 0; row < (by_token ? instance.rows() : 1); ++row) {
    trace.tokens.push_back({.position = row, .step = 0});
  }
  TracedNode& node =
      trace.nodes.emplace_back(TracedNode{location.node, location.op, location.layer});
  node.row_shape = {std::ssize(values) / std::ssize(trace.tokens)};
  node.kernels = result.kernels;
  node.set_values(values, pool);
  if (!watch.values && !watch.keeps(node)) {
    node.values = {};
  }
  return trace;
}

RunSummary run_op(const std::shared_ptr<const OpInstance>& instance, const Side& side,
                  const RunRequest& request) {
  const Stopwatch stopwatch;
  OpResult result = side.run_op(*instance, {request.shuffle, true});
  RunSummary summary{.seconds = stopwatch.seconds(),
                     .exact = result.exact,
                     .stray_write = std::exchange(result.stray_write, {}),
                     .downcast = result.downcast.value_or(Downcast::kNone)};
  ThreadPool& pool = side.engine->pool();
  summary.digests = row_digests(result.cache.empty() ? result.values.values<float>() : result.cache,
                                instance->output_type().shape.width(), pool);
  for (const KernelLog::Use& use : result.kernels.uses) {
    summary.kernels.insert(use.name);
  }
  const RunStep step{.trace = trace_of(*instance, result, request.watch, pool)};
  if (const std::optional<Capture> capture =
          request.capture ? request.capture(step) : std::nullopt) {
    capture->visit({.location = location_of(instance->node()),
                    .rows = step.trace.tokens,
                    .instance = instance,
                    .result = std::move(result)});
  }
  if (request.on_step) {
    request.on_step(step);
  }
  return summary;
}

}  // namespace

int64_t Workload::batch_multiple() const {
  if (op) {
    return op->is_whole() ? op->rows() : 1;
  }
  return script->batch_multiple();
}

std::optional<Workload> with_every_output(Workload workload) {
  if (!workload.has_logits() || workload.is_scenario() || workload.model->embeds() ||
      std::ranges::all_of(workload.script->actions.front().tokens, &ScriptToken::output)) {
    return std::nullopt;
  }
  const auto script = std::make_shared<Script>(*workload.script);
  for (ScriptToken& entry : script->actions.front().tokens) {
    entry.output = true;
  }
  workload.script = script;
  return workload;
}

RunSummary run(const Workload& workload, const Side& side, const RunRequest& request) try {
  return workload.op ? run_op(workload.op, side, request)
                     : side.engine->run(*workload.model, *workload.script, side.batch(), request);
} catch (EngineFailure& failure) {
  failure.setup = side.setup;
  throw;
}

RecordedRun record(const Workload& workload, const Side& side, RunRequest request) {
  // Room for all the values is made at once, since the logits alone may take gigabytes.
  Both<int64_t> rows{};
  for (size_t index = 0; workload.has_logits() && index < workload.script->actions.size();
       ++index) {
    const std::vector<ScriptToken>& tokens = workload.script->actions[index].tokens;
    rows[0] += std::ssize(tokens);
    rows[1] += std::ranges::count(tokens, true, &ScriptToken::output);
  }
  RecordedRun recorded;
  request.on_step = [&, next = std::move(request.on_step)](const RunStep& step) {
    recorded.trace.append(step.trace);
    for (TracedNode& node : recorded.trace.nodes) {
      if (node.values.empty()) {
        continue;
      }
      if (request.watch.values || request.watch.keeps(node)) {
        node.values.reserve(rows[node.per_output ? 1 : 0] * node.row_shape.elements());
      } else {
        node.values.clear();  // The run needed them, to draw from.
      }
    }
    return !next || next(step);
  };
  recorded.summary = run(workload, side, request);
  return recorded;
}

}  // namespace lockstep
