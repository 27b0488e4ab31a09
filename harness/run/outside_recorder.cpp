#include "harness/run/outside_recorder.h"

#include <algorithm>

#include "harness/outside/session.h"

namespace lockstep {
namespace {

std::vector<int64_t> outer_outputs(std::span<const BatchToken> batch) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < std::ssize(batch); ++row) {
    if (batch[row].output) {
      rows.resize(min64(std::ssize(rows), 1));
      rows.push_back(row);
    }
  }
  return rows;
}

void add_nodes(const Evaluation& evaluation, bool layers, Recording& recording) {
  constexpr int kMostLayers = 1 << 12;
  for (const SeenNode& seen : evaluation.nodes) {
    const bool is_layer = layers && seen.is_layer_output() && seen.node.layer < kMostLayers;
    if (is_layer) {
      recording.layers.resize(max64(std::ssize(recording.layers), seen.node.layer + 1));
    } else if (!seen.is_logits()) {
      continue;
    }
    std::vector<float>& values = is_layer ? recording.layers[seen.node.layer] : recording.logits;
    for (int64_t token = 0; token < std::ssize(seen.rows); ++token) {
      if (seen.has(token)) {
        std::ranges::copy(seen.values(token), std::back_inserter(values));
      }
    }
  }
}

}  // namespace

std::vector<Operands> record_outside(Engine& engine, int64_t batch, const Window& window,
                                     bool watched, bool wanted, Recording& recording) {
  recording.clear();
  recording.layers.clear();
  std::vector<Operands> operands;
  const int64_t group = window.workload.units_per_batch(batch);
  for (int64_t first = window.first; first < window.first + window.count; first += group) {
    const std::vector<BatchToken> schedule = window.workload.schedule(first, group);
    const SessionLimits limits = limits_for(schedule, batch);
    OutsideSession session(engine, limits, watched);
    const int64_t last_output =
        std::ranges::find(schedule.rbegin(), schedule.rend(), true, &BatchToken::output).base() -
        schedule.begin() - 1;
    std::vector<int32_t> lengths(limits.sequences);
    for (int64_t row = 0; row < std::ssize(schedule); row += session.batch()) {
      const std::span<const BatchToken> tokens =
          std::span(schedule).subspan(row, min64(session.batch(), std::ssize(schedule) - row));
      Watch watch{watched ? Watch::Nodes::kLayers : Watch::Nodes::kNone};
      if (watched && wanted && operands.empty() && last_output < row + std::ssize(tokens)) {
        watch.operand_rows = outer_outputs(tokens);
      }
      session.set_watch(watch);
      session.evaluate(tokens);
      add_nodes(session.last(), watched, recording);
      std::ranges::copy(session.last().operands, std::back_inserter(operands));
      for (const BatchToken& entry : tokens) {
        const Place place{entry.sequence, lengths[entry.sequence]++};
        if (entry.output) {
          recording.predictions.push_back({place.position, window.workload.target(first, place)});
        }
      }
    }
  }
  return operands;
}

}  // namespace lockstep
