#include "harness/outside/tracing.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "harness/outside/session.h"
#include "harness/trace/tracer.h"

namespace lockstep {
namespace {

struct Gathered {
  TracedNode node;
  std::vector<float> values;
};

void gather(const SeenNode& seen, bool keeps, Gathered& all) {
  for (int64_t token = 0; token < std::ssize(seen.rows); ++token) {
    if (seen.has(token)) {
      if (!seen.kernel(token).empty()) {
        note_kernel(all.node, std::ssize(all.node.digests), seen.kernel(token));
      }
      all.node.digests.push_back(seen.digest(token));
      std::ranges::copy(keeps ? seen.values(token) : std::span<const float>{},
                        std::back_inserter(all.values));
    }
  }
}

}  // namespace

Trace record_outside_trace(Engine& engine, const std::vector<BatchToken>& schedule, int64_t batch,
                           const std::function<bool(const TracedNode&)>& kept) {
  const SessionLimits limits = limits_for(schedule, batch);
  const int64_t count = std::ssize(schedule);
  Watch watch{Watch::Nodes::kAll};
  // The protocol keeps values by name, and one token shows the names.
  OutsideSession trial(engine, limits, true);
  trial.set_watch(watch);
  trial.evaluate(std::span(schedule).first(1));
  for (const SeenNode& seen : trial.last().nodes) {
    if (kept(seen.node)) {
      watch.keep.push_back(seen.node.name);
    }
  }

  OutsideSession session(engine, limits, true);
  session.set_watch(watch);
  std::vector<Gathered> nodes;
  std::map<std::string, size_t> places;
  for (int64_t row = 0; row < count; row += session.batch()) {
    session.evaluate(std::span(schedule).subspan(row, min64(session.batch(), count - row)));
    for (const SeenNode& seen : session.last().nodes) {
      if (places.try_emplace(seen.node.name, nodes.size()).second) {
        nodes.push_back({{seen.node.name, seen.node.op, seen.node.layer}});
      }
      gather(seen, kept(seen.node), nodes[places.at(seen.node.name)]);
    }
  }

  Trace trace;
  for (int32_t position = 0; position < count; ++position) {
    trace.tokens.push_back({0, position, schedule[position].token});
  }
  trace.outputs = trace.tokens;
  for (auto& [node, values] : nodes) {
    if (!values.empty() && std::ssize(values) % count == 0) {
      node.row_shape = {std::ssize(values) / count};
      node.values = Tensor::from_floats({DType::kF32, {count, node.row_shape[0]}}, values);
    }
    if (std::ssize(node.digests) == count) {
      trace.nodes.push_back(std::move(node));
    }
  }
  return trace;
}

}  // namespace lockstep
