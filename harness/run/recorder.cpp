#include "harness/run/recorder.h"

#include <algorithm>
#include <optional>

#include "harness/measure/difference.h"
#include "harness/run/layer_recorder.h"
#include "harness/support/process.h"
#include "reference/oracle/graph.h"

namespace lockstep {
namespace {

/// The judge needs each node's inputs, so it is shown the evaluation again, a node at a time. What
/// it finds holds for production only if that gives the same logits.
void judge_again(Session& session, NodeJudge& judge, const Recording& recording) {
  const size_t outputs = session.places(kOutputs).size();
  if (!judge.start_evaluation(outputs > 0)) {
    return;
  }
  session.reevaluate(judge);
  if (outputs > 0) {
    const std::span<const float> again(session.logits(0).data(),
                                       outputs * session.logits(0).size());
    if (compare<float>(again, std::span(recording.logits).last(again.size())).differing > 0) {
      judge.note_other_bits();
    }
  }
}

void reset(Recording& recording, const Model& model, const Window& window) {
  const std::vector<BatchToken> schedule = window.workload.schedule(window.first, window.count);
  recording.clear();
  recording.layers.resize(model.config().layers);
  for (std::vector<float>& layer : recording.layers) {
    layer.reserve(schedule.size() * model.config().hidden_size);
  }
  recording.logits.reserve(std::ranges::count(schedule, true, &BatchToken::output) *
                           model.config().vocabulary);
}

/// The oracle's cache is simple: each sequence has a run of pages to itself.
oracle::GraphQuestion question_for(const Model& model, const std::vector<BatchToken>& schedule) {
  const SessionLimits limits = limits_for(schedule, std::ssize(schedule));
  const int64_t blocks = ceil_div(limits.context, kPageSize);
  const ModelInputs& ids = model.inputs();
  oracle::GraphQuestion question{.counts = {limits.batch, limits.outputs, limits.sequences * blocks,
                                            limits.sequences, blocks}};
  const auto add = [&](ValueId input, int64_t value) {
    question.inputs[input].push_back(static_cast<double>(value));
  };
  std::vector<int64_t> lengths(limits.sequences);
  for (int64_t row = 0; row < std::ssize(schedule); ++row) {
    const BatchToken& entry = schedule[row];
    const int64_t position = lengths[entry.sequence]++;
    add(ids.tokens, entry.token);
    add(ids.positions, position);
    add(ids.sequences, entry.sequence);
    add(ids.cells, entry.sequence * blocks * kPageSize + position);
    if (entry.output) {
      add(ids.output_rows, row);
    }
  }
  for (int64_t page = 0; page < question.counts.pages; ++page) {
    add(ids.page_table, page);
  }
  question.weight = [&model](const std::string& name) -> const TensorSource& {
    return model.source().tensors.at(name);
  };
  return question;
}

/// Gives the kernels that ran, if it is `tapped`.
KernelSet stream_window(Model& model, Runtime& runtime, int64_t batch, const Window& window,
                        NodeJudge* judge, Recording& recording, bool tapped) {
  reset(recording, model, window);
  const int64_t group = window.workload.units_per_batch(batch);
  Session session(model, runtime, limits_for(window.workload.schedule(window.first, group), batch),
                  is_layer_output);
  std::optional<LayerRecorder> recorder;
  if (tapped) {
    session.set_tap(&recorder.emplace(session.plan(), recording));
  }
  for (int64_t first = window.first; first < window.first + window.count; first += group) {
    const auto keep = [&](Place place, std::span<const float> logits) {
      recording.logits.insert(recording.logits.end(), logits.begin(), logits.end());
      recording.predictions.push_back({place.position, window.workload.target(first, place)});
    };
    const std::vector<BatchToken> schedule = window.workload.schedule(first, group);
    for (int64_t row = 0; row < std::ssize(schedule); row += batch) {
      const int64_t tokens = min64(batch, std::ssize(schedule) - row);
      session.stream(std::span(schedule).subspan(row, tokens), keep);
      if (recorder) {
        recorder->collect(tokens, std::ssize(session.places(kOutputs)));
      }
      if (judge != nullptr) {
        judge_again(session, *judge, recording);
      }
      heartbeat();
    }
    session.clear();
  }
  return recorder ? recorder->kernels() : KernelSet{};
}

}  // namespace

void record_engine(Model& model, Runtime& runtime, int64_t batch, const Window& window,
                   NodeJudge* judge, Recording& recording, KernelSet& kernels) {
  kernels.merge(stream_window(model, runtime, batch, window, judge, recording, true));
}

void record_plain(Model& model, Runtime& runtime, int64_t batch, const Window& window,
                  Recording& recording) {
  stream_window(model, runtime, batch, window, nullptr, recording, false);
}

void record_oracle(const Model& model, const Window& window, ThreadPool& pool,
                   Recording& recording) {
  reset(recording, model, window);
  for (int64_t unit = window.first; unit < window.first + window.count; ++unit) {
    oracle::GraphQuestion question = question_for(model, window.workload.schedule(unit, 1));
    for (const double row : question.inputs[model.inputs().output_rows]) {
      const auto at = [&](ValueId input) {
        return static_cast<int32_t>(question.inputs[input][static_cast<size_t>(row)]);
      };
      const Place place{at(model.inputs().sequences), at(model.inputs().positions)};
      recording.predictions.push_back({place.position, window.workload.target(unit, place)});
    }
    question.observe = [&](const Node& node, const oracle::Array& output) {
      heartbeat();
      if (node.role == kLayerOutputRole || node.role == kLogitsRole) {
        std::vector<float>& rows =
            node.role == kLogitsRole ? recording.logits : recording.layers[node.layer];
        std::ranges::transform(output.values, std::back_inserter(rows),
                               [](double value) { return static_cast<float>(value); });
      }
    };
    oracle::evaluate(model.graph(), std::move(question), pool);
  }
}

}  // namespace lockstep
