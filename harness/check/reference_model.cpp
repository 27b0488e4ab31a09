#include "harness/check/reference_model.h"

#include <algorithm>

#include "engine/base/heartbeat.h"
#include "engine/models/forward.h"
#include "harness/ops/record.h"

namespace lockstep {

ReferenceModel::ReferenceModel(SharedModel& model, std::span<const BatchToken> tokens,
                               ThreadPool& pool)
    : model_(model.model()),
      tokens_(tokens.begin(), tokens.end()),
      script_(Script::of(tokens)),
      graph_(model, script_),
      pool_(pool),
      all_(index_range(0, std::ssize(tokens))) {
  std::ranges::copy_if(all_, std::back_inserter(outputs_),
                       [&](int64_t token) { return tokens[token].output; });
}

void ReferenceModel::carry(std::unique_ptr<ReferenceModel> earlier, std::vector<int64_t> rows) {
  earlier_ = std::move(earlier);
  carried_ = std::move(rows);
  shifts_ = earlier_->shifts_ + 1;
}

std::pair<int, int64_t> ReferenceModel::origin_of(int64_t token) const {
  return token < std::ssize(carried_) ? earlier_->origin_of(carried_[token])
                                      : std::pair(shifts_, token);
}

const std::vector<int64_t>& ReferenceModel::tokens_of(const Node& node) const {
  return graph().rows_of(node) == kOutputs ? outputs_ : all_;
}

int64_t ReferenceModel::width_of(const Node& node) const {
  Shape shape = graph().value(node.output).type.shape;
  shape[0] = 1;
  return shape.elements();
}

std::vector<float> ReferenceModel::run(const Section& section, std::span<const float> input,
                                       Hooks hooks) const {
  std::map<int, oracle::Array> earlier;  // By layer.
  if (earlier_ && section.from == nullptr) {
    const auto keep = [&](const Node& node, const oracle::Array& output) {
      if (node.role == kLayerOutputRole) {
        earlier[node.layer] = output;
      }
    };
    earlier_->run(section, {}, {hooks.imitation, hooks.before_route, keep});
  }
  oracle::GraphRequest request = graph_.request();
  for (const Node* given : {section.from, section.also_from}) {
    if (given != nullptr) {
      const auto values = input.first(tokens_of(*given).size() * width_of(*given));
      request.inputs[given->output].assign(values.begin(), values.end());
      input = input.subspan(values.size());
    }
  }
  request.last = section.to->output;
  if (hooks.imitation && !model_.state_spec().recurrent.empty()) {
    hooks.imitation->round_state(request);
  }
  request.before = [&](const Node& node, std::vector<oracle::Array>& inputs) {
    if (hooks.imitation) {
      hooks.imitation->before(node, inputs);
    }
    if (hooks.before_route && record_of(node.op).route_row != nullptr) {
      hooks.before_route({shifts_, &node}, inputs.front());
    }
  };
  request.observe = [&](const Node& node, oracle::Array& output) {
    heartbeat();
    if (hooks.imitation) {
      hooks.imitation->after(node, output);
    }
    if (node.role == kLayerOutputRole && !earlier.empty()) {
      // A layer may run for the outputs alone, so its rows need not be the tokens'.
      const std::vector<int64_t>& own = tokens_of(node);
      const std::vector<int64_t>& theirs = earlier_->tokens_of(node);
      for (size_t row = 0; row < own.size() && own[row] < std::ssize(carried_); ++row) {
        const auto found = std::ranges::lower_bound(theirs, carried_[own[row]]);
        LOCKSTEP_ASSERT(found != theirs.end() && *found == carried_[own[row]]);
        std::copy_n(earlier.at(node.layer).row(found - theirs.begin()), output.width(),
                    &output.values[row * output.width()]);
      }
    }
    if (hooks.observe) {
      hooks.observe(node, output);
    }
  };
  const oracle::Array output = oracle::evaluate(graph(), std::move(request), pool_);
  return {output.values.begin(), output.values.end()};
}

}  // namespace lockstep
