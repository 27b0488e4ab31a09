// Records of the recurrent ops. Some sequences start, and find NaN in their state; some go on from
// a random one; and one has no token.
#include <algorithm>
#include <cmath>
#include <map>

#include "engine/math/activations.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// Puts a state with this shape for each sequence before `operands`, and the indices after them.
OpInstance with_state(const Op& op, std::vector<Operand> operands, const Shape& each,
                      const Parameters& parameters, Inputs& inputs) {
  const int64_t count = parameters.count("sequences");
  Shape shape = {count + 1};
  for (int axis = 0; axis < each.rank(); ++axis) {
    shape.push_back(each[axis]);
  }
  Tensor state = inputs.normal(shape);
  const std::vector<int32_t> slots = inputs.permutation(count + 1);
  std::vector<int32_t> lengths(count);
  for (int64_t sequence = 0; sequence < count; ++sequence) {
    lengths[sequence] = static_cast<int32_t>(sequence % 2 == 0 ? parameters.count("past") : 37);
    std::fill_n(&state.view().at<float>(slots[sequence]),
                lengths[sequence] == 0 ? each.elements() : 0, NAN);
  }
  std::vector<int32_t> positions;
  std::vector<int32_t> sequences;
  for (int64_t token = 0; token < inputs.tokens(); ++token) {
    const int64_t sequence = parameters.word("order") == "interleaved"
                                 ? inputs.random().below(count)
                                 : token * count / inputs.tokens();
    positions.push_back(lengths[sequence]++);
    sequences.push_back(slots[sequence]);
  }
  operands.insert(operands.begin(), {kShared, std::move(state)});
  operands.insert(operands.end(),
                  {{kPerToken, indices(positions)}, {kPerToken, indices(sequences)}});
  return {op, std::move(operands)};
}

OpInstance causal_conv(const Parameters& parameters, Inputs& inputs) {
  const int64_t width = parameters.count("width");
  const int64_t taps = parameters.count("taps");
  return with_state(CausalConv{},
                    {{kPerToken, inputs.activations({inputs.tokens(), width})},
                     {kWeight, inputs.normal({width, taps})}},
                    {std::max<int64_t>(taps - 1, 1), width}, parameters, inputs);
}

/// From normal values to those that a model gives: keys of length 1, betas between 0 and 1, and
/// heads that remember from about one token to several hundred.
void make_stable(OpInstance& instance) {
  Tensor& keys = instance.operands[GatedDeltaNet::kKeys].tensor;
  for (int64_t row = 0; row < keys.shape().rows(); ++row) {
    const std::span<float> key =
        keys.values<float>().subspan(row * keys.shape().width(), keys.shape().width());
    double squares = 0;
    for (const double value : key) {
      squares += value * value;
    }
    for (float& value : key) {
      value = squares > 0 ? static_cast<float>(value / std::sqrt(squares)) : 0;
    }
  }
  Tensor& log_decays = instance.operands[GatedDeltaNet::kLogDecays].tensor;
  for (int64_t index = 0; float& log_decay : log_decays.values<float>()) {
    const auto head = static_cast<int>(index++ % log_decays.shape().width());
    log_decay = -std::ldexp(std::abs(log_decay), 7 * head % 10 - 8);
  }
  for (float& beta : instance.operands[GatedDeltaNet::kBetas].tensor.values<float>()) {
    beta = math::sigmoid(2 * beta);
  }
}

OpInstance gated_delta_net(const Parameters& parameters, Inputs& inputs) {
  const int64_t tokens = inputs.tokens();
  const int64_t heads = parameters.count("heads");
  const int64_t width = parameters.count("width");
  const int64_t value_width = parameters.count("value_width");
  const Shape keys = {tokens, parameters.count("key_heads"), width};
  OpInstance instance = with_state(GatedDeltaNet{1 / std::sqrt(static_cast<float>(width))},
                                   {{kPerToken, inputs.activations(keys)},
                                    {kPerToken, inputs.normal(keys)},
                                    {kPerToken, inputs.activations({tokens, heads, value_width})},
                                    {kPerToken, inputs.normal({tokens, heads})},
                                    {kPerToken, inputs.normal({tokens, heads})}},
                                   {heads, width, value_width}, parameters, inputs);
  make_stable(instance);
  return instance;
}

Parameters conv_parameters(const OpInstance& node, int64_t /*tokens*/) {
  const Shape& weight = node.operands[CausalConv::kWeight].shape();
  return Parameters().set("width", weight[0]).set("taps", weight[1]).set("sequences", 1);
}

Parameters delta_net_parameters(const OpInstance& node, int64_t /*tokens*/) {
  const Shape& state = node.operands[GatedDeltaNet::kState].shape();
  return Parameters()
      .set("heads", state[1])
      .set("key_heads", node.operands[GatedDeltaNet::kKeys].shape()[1])
      .set("width", state[2])
      .set("value_width", state[3])
      .set("sequences", 1);
}

TokenAxis conv_token_axis(const OpInstance& instance, size_t operand) {
  return operand == CausalConv::kWeight ? TokenAxis::kNo : all_but_first(instance, operand);
}

/// Each token of a sequence must be one position past the one before it, since the batch may be
/// cut between any two.
void check_runs(const OpInstance& instance) {
  const auto positions = instance.operands[instance.operands.size() - 2].indices();
  const auto sequences = instance.operands.back().indices();
  check_range("sequence", sequences, 0, instance.operands.front().shape()[0]);
  check_range("position", positions, 0, std::numeric_limits<int32_t>::max());
  std::map<int32_t, int32_t> next;
  for (size_t token = 0; token < positions.size(); ++token) {
    int32_t& expected = next.emplace(sequences[token], positions[token]).first->second;
    if (expected++ != positions[token]) {
      refuse("sequence {} goes from position {} to {}", sequences[token], expected - 2,
             positions[token]);
    }
  }
}

}  // namespace

std::vector<OpRecord> recurrent_records() {
  const Parameter past{"past", kCount, "0"};
  const Parameter sequences{"sequences", kPositive, "2"};
  const Parameter order{"order", kWord, "packed", {"packed", "interleaved"}};
  return {
      {.op = CausalConv::kName,
       .parameters = {{"width", kPositive, "96"}, {"taps", kPositive, "4"}, past, sequences, order},
       .make = causal_conv,
       .parameters_of = conv_parameters,
       .token_axis = conv_token_axis,
       .check_indices = check_runs},
      {.op = GatedDeltaNet::kName,
       .parameters = {{"heads", kPositive, "4"},
                      {"key_heads", kPositive, "2"},
                      {"width", kPositive, "32"},
                      {"value_width", kPositive, "32"},
                      past,
                      sequences,
                      order},
       .make = gated_delta_net,
       .parameters_of = delta_net_parameters,
       .steps_per_token =
           [](const Parameters& parameters, int64_t /*tokens*/) {
             return 4 * parameters.product({"heads", "width", "value_width"});
           },
       .token_axis = all_but_first,
       .check_indices = check_runs,
       .value_cost =
           [](const OpInstance& instance) {
             return 8 * instance.operands[GatedDeltaNet::kKeys].shape().width();
           },
       .constrain = make_stable},
  };
}

}  // namespace lockstep
