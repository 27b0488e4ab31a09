// Records of the ops that work along a row, forward and back.
#include <cmath>

#include "engine/backends/cpu/kernels/softmax.h"
#include "engine/math/rotary.h"
#include "engine/models/rope_scaling.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// [tokens, width], or [tokens, heads, width] with more than one head.
Shape row_shape(const Parameters& parameters, const Inputs& inputs) {
  const int64_t heads = parameters.count("heads");
  const int64_t width = parameters.count("width");
  return heads == 1 ? Shape{inputs.tokens(), width} : Shape{inputs.tokens(), heads, width};
}

template <typename Unary>
OpInstance unary(const Parameters& parameters, Inputs& inputs) {
  Unary op;
  if constexpr (requires { op.epsilon; }) {
    op.epsilon = parameters.real("epsilon");
  }
  if constexpr (requires { op.factor; }) {
    op.factor = parameters.real("factor");
  }
  if constexpr (requires { op.cap; }) {
    op.cap = parameters.real("cap");
  }
  return {op, {{kPerToken, inputs.activations(row_shape(parameters, inputs))}}};
}

template <typename Binary>
OpInstance binary(const Parameters& parameters, Inputs& inputs) {
  OpInstance instance = unary<Binary>(parameters, inputs);
  Shape shape = row_shape(parameters, inputs);
  const std::string& broadcast = parameters.word("broadcast");
  if (broadcast == "row") {
    instance.operands.push_back({kShared, inputs.normal({shape.width()})});
    return instance;
  }
  if (broadcast != "none") {
    shape[broadcast == "column" ? shape.rank() - 1 : 1] = 1;
  }
  // The product of two subnormals would be nothing but zeros.
  instance.operands.push_back(
      {kPerToken, std::is_same_v<Binary, Mul> ? inputs.normal(shape) : inputs.activations(shape)});
  return instance;
}

/// The usual limit would clamp none of the usual values.
OpInstance clamped_swiglu(const Parameters& parameters, Inputs& inputs) {
  const Shape shape = row_shape(parameters, inputs);
  return {ClampedSwiglu{.limit = parameters.real("limit")},
          {{kPerToken, inputs.activations(shape)}, {kPerToken, inputs.activations(shape)}}};
}

OpInstance concat(const Parameters& parameters, Inputs& inputs) {
  OpInstance instance = unary<Concat>(parameters, inputs);
  Shape second = row_shape(parameters, inputs);
  second[second.rank() - 1] = parameters.count("second_width");
  instance.operands.push_back({kPerToken, inputs.activations(second)});
  return instance;
}

/// The mask hides a third of each row at random, and all of every seventh; heads share it.
OpInstance softmax(const Parameters& parameters, Inputs& inputs) {
  Shape shape = row_shape(parameters, inputs);
  OpInstance instance{Softmax{parameters.real("scale"), parameters.real("max_bias")},
                      {{kPerToken, inputs.activations(shape)}}};
  if (parameters.word("mask") == "masked") {
    shape[1] = shape.rank() == 3 ? 1 : shape[1];
    Tensor mask = inputs.normal(shape);
    int64_t index = 0;
    for (float& value : mask.values<float>()) {
      const bool row_hidden = index++ / shape.width() % 7 == 3;
      value = inputs.random().below(3) == 0 || row_hidden ? -HUGE_VALF : value;
    }
    instance.operands.push_back({kPerToken, mask});
  }
  return instance;
}

template <typename Back>
OpInstance unary_back(const Parameters& parameters, Inputs& inputs) {
  OpInstance instance = unary<Back>(parameters, inputs);
  instance.operands.push_back({kPerToken, inputs.activations(row_shape(parameters, inputs))});
  return instance;
}

/// The probabilities are the exact softmax of normal scores, under the forward record's mask.
OpInstance softmax_back(const Parameters& parameters, Inputs& inputs) {
  const OpInstance forward = softmax(parameters, inputs);
  const auto& op = std::get<Softmax>(forward.op);
  Tensor y = inputs.normal(row_shape(parameters, inputs));
  const TensorView masks = forward.operands.back().tensor.view().broadcast(y.shape());
  for (int64_t row = 0; row < y.shape().rows(); ++row) {
    const auto mask = masks.row<const float>(row);
    cpu::softmax_row(y.view().row<const float>(row), forward.operands.size() > 1 ? &mask : nullptr,
                     y.view().row<float>(row), op.scale);
  }
  return {SoftmaxBack{op.scale, op.max_bias}, {forward.operands[0], {kPerToken, y}}};
}

OpInstance rope_table(const Parameters& parameters, Inputs& inputs) {
  check_size({inputs.tokens(), 2, parameters.count("pairs")});
  std::vector<int32_t> positions(inputs.tokens());
  for (int64_t token = 0; token < inputs.tokens(); ++token) {
    positions[token] = static_cast<int32_t>(parameters.count("position") + token);
  }
  const RopeTable plain{parameters.count("pairs"), parameters.real("base")};
  OpInstance instance{plain, {{kPerToken, indices(positions)}}};
  // Each stretches a context of 4,096 eightfold.
  const std::string& scaling = parameters.word("scaling");
  if (scaling == "llama3") {
    const TensorSource divisors = frequency_divisors(plain, {8, 4096, 4, 1});
    instance.operands.push_back({kShared, Tensor(divisors.type)});
    divisors.read_rows(0, 1, instance.operands.back().tensor.data());
  } else if (scaling != "none") {
    const auto kind = scaling == "yarn" ? RopeScaling::Kind::kYarn : RopeScaling::Kind::kLinear;
    instance.op = scaled(plain, {.kind = kind, .factor = 8, .original_context = 4096});
  }
  return instance;
}

/// Gives a RoPE the sines and cosines of the positions from `first` on.
void set_angles(OpInstance& instance, int64_t first) {
  const TensorView table = instance.operands[1].tensor.view();
  Angles& angles = instance.angles.emplace(Angles{{table.shape.width()}});
  for (int64_t token = 0; token < table.shape[0]; ++token) {
    const int32_t position = angles.positions.emplace_back(first + token);
    for (int64_t pair = 0; pair < angles.table.pairs; ++pair) {
      const math::SinCos angle =
          math::sincos64(position * math::scaled_frequency(angles.table, pair, 1));
      table.at<float>(token, 0, pair) = static_cast<float>(angle.cos);
      table.at<float>(token, 1, pair) = static_cast<float>(angle.sin);
    }
  }
}

/// Without a position the table is any numbers: the op does not know that they are sines and
/// cosines.
template <typename Rotation>
OpInstance rope(const Parameters& parameters, Inputs& inputs) {
  const Rotation op{parameters.word("style") == "adjacent" ? RopeStyle::kAdjacent
                                                           : RopeStyle::kHalfSplit};
  const Shape shape = {inputs.tokens(), parameters.count("heads"), parameters.count("width")};
  const int64_t pairs =
      parameters.count("pairs") > 0 ? parameters.count("pairs") : (shape.width() + 1) / 2;
  OpInstance instance{op,
                      {{kPerToken, inputs.activations(shape)},
                       {kPerToken, inputs.normal({inputs.tokens(), 2, pairs})}}};
  if (parameters.count("position") > 0) {
    set_angles(instance, parameters.count("position"));
  }
  return instance;
}

Parameters row_parameters(const OpInstance& node, int64_t tokens) {
  return Parameters()
      .set("width", weight_width(node))
      .set("heads", node.operands[0].shape().rows() / tokens);
}

template <typename Norm>
Parameters norm_parameters(const OpInstance& node, int64_t tokens) {
  return row_parameters(node, tokens).set("epsilon", std::get<Norm>(node.op).epsilon);
}

Parameters scale_parameters(const OpInstance& node, int64_t tokens) {
  return row_parameters(node, tokens).set("factor", std::get<Scale>(node.op).factor);
}

Parameters softcap_parameters(const OpInstance& node, int64_t tokens) {
  return row_parameters(node, tokens).set("cap", std::get<Softcap>(node.op).cap);
}

Parameters concat_parameters(const OpInstance& node, int64_t tokens) {
  return row_parameters(node, tokens).set("second_width", node.operands[1].shape().width());
}

Parameters binary_parameters(const OpInstance& node, int64_t tokens) {
  const Operand& other = node.operands[1];
  const char* along_rows = other.kind == kPerToken ? "none" : "row";
  return row_parameters(node, tokens)
      .set("broadcast", other.shape().width() < weight_width(node) ? "column" : along_rows);
}

Parameters softmax_parameters(const OpInstance& node, int64_t tokens) {
  return row_parameters(node, tokens).set("scale", std::get<Softmax>(node.op).scale);
}

Parameters rope_table_parameters(const OpInstance& node, int64_t /*tokens*/) {
  const auto& op = std::get<RopeTable>(node.op);
  return Parameters().set("pairs", op.pairs).set("base", op.base);
}

Parameters rope_parameters(const OpInstance& node, int64_t tokens) {
  const bool is_adjacent = std::get<Rope>(node.op).style == RopeStyle::kAdjacent;
  return row_parameters(node, tokens)
      .set("pairs", node.operands[1].shape().width())
      .set("style", is_adjacent ? "adjacent" : "half_split")
      .set("position", 1);
}

TokenAxis broadcasts(const OpInstance& /*instance*/, size_t operand) {
  return operand == 0 ? TokenAxis::kYes : TokenAxis::kUnlessBroadcast;
}

TokenAxis only_first(const OpInstance& /*instance*/, size_t operand) {
  return operand == 0 ? TokenAxis::kYes : TokenAxis::kNo;
}

}  // namespace

std::vector<OpRecord> row_records() {
  const Parameter width{"width", kPositive, "301"};
  const Parameter heads{"heads", kPositive, "1"};
  const Parameter epsilon{"epsilon", kReal, "1e-5"};
  const std::vector<Parameter> of_binary = {
      width, heads, {"broadcast", kWord, "none", {"none", "row", "column", "heads"}}};
  const std::vector<Parameter> of_softmax = {width,
                                             heads,
                                             {"scale", kReal, "0.75"},
                                             {"mask", kWord, "unmasked", {"unmasked", "masked"}},
                                             {"max_bias", kReal, "0", {}, true}};
  const std::vector<Parameter> of_rope = {{"width", kPositive, "64"},
                                          {"heads", kPositive, "3"},
                                          {"pairs", kCount, "0"},
                                          {"style", kWord, "adjacent", {"adjacent", "half_split"}},
                                          {"position", kCount, "0", {}, true}};
  return {
      {.op = Add::kName,
       .parameters = of_binary,
       .make = binary<Add>,
       .parameters_of = binary_parameters,
       .token_axis = broadcasts},
      {.op = Mul::kName,
       .parameters = of_binary,
       .make = binary<Mul>,
       .parameters_of = binary_parameters,
       .token_axis = broadcasts},
      {Scale::kName, {width, heads, {"factor", kReal, "33.94"}}, unary<Scale>, scale_parameters},
      {Silu::kName, {width, heads}, unary<Silu>, row_parameters},
      {Gelu::kName, {width, heads}, unary<Gelu>, row_parameters},
      {GeluErf::kName, {width, heads}, unary<GeluErf>, row_parameters},
      {Softplus::kName, {width, heads}, unary<Softplus>, row_parameters},
      {Sigmoid::kName, {width, heads}, unary<Sigmoid>, row_parameters},
      {Softcap::kName, {width, heads, {"cap", kReal, "1.5"}}, unary<Softcap>, softcap_parameters},
      {ClampedSwiglu::kName,
       {width, heads, {"limit", kReal, "1.5"}},
       clamped_swiglu,
       row_parameters},
      {Concat::kName, {width, heads, {"second_width", kPositive, "67"}}, concat, concat_parameters},
      {RmsNorm::kName, {width, heads, epsilon}, unary<RmsNorm>, norm_parameters<RmsNorm>},
      {LayerNorm::kName, {width, heads, epsilon}, unary<LayerNorm>, norm_parameters<LayerNorm>},
      {.op = Softmax::kName,
       .parameters = of_softmax,
       .make = softmax,
       .parameters_of = softmax_parameters,
       .token_axis = broadcasts,
       .mask_operand = 1},
      {.op = RopeTable::kName,
       .parameters = {{"pairs", kPositive, "32"},
                      {"base", kReal, "10000"},
                      {"position", kCount, "0"},
                      {"scaling", kWord, "none", {"none", "linear", "yarn", "llama3"}, true}},
       .make = rope_table,
       .parameters_of = rope_table_parameters,
       .token_axis = only_first},
      {Rope::kName, of_rope, rope<Rope>, rope_parameters},
      {SiluBack::kName, {width, heads}, unary_back<SiluBack>},
      {RmsNormBack::kName, {width, heads, epsilon}, unary_back<RmsNormBack>},
      {SoftmaxBack::kName, of_softmax, softmax_back},
      {RopeBack::kName, of_rope, rope<RopeBack>},
  };
}

}  // namespace lockstep
