// Records of the ops of a mixture of experts.
#include <algorithm>
#include <cmath>

#include "engine/math/routing.h"
#include "harness/ops/record.h"
#include "reference/oracle/ops.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// With "ties" the scores take five values, the two zeros among them.
OpInstance route(const Parameters& parameters, Inputs& inputs) {
  Tensor scores = inputs.activations({inputs.tokens(), parameters.count("experts")});
  if (parameters.word("scores") == "ties") {
    for (float& score : scores.values<float>()) {
      score =
          std::abs(score) < 1.5F ? std::copysign(0.0F, score) : std::trunc(std::abs(score) * 1.3F);
    }
  }
  OpInstance instance{Route{parameters.count("chosen"), parameters.word("weights") == "normalised",
                            parameters.count("groups"), parameters.count("chosen_groups"),
                            parameters.count("group_top")},
                      {{kPerToken, std::move(scores)}}};
  if (parameters.word("weighed_by") == "operand") {
    instance.operands.push_back({kPerToken, inputs.activations(instance.operands[0].shape())});
  }
  return instance;
}

OpInstance identity_routes(const Parameters& parameters, Inputs& inputs) {
  check_size({inputs.tokens(), 2, parameters.count("count")});
  return {IdentityRoutes{parameters.count("count")},
          {{kPerToken, indices(inputs.permutation(inputs.tokens()))}}};
}

/// Under "crowded" most tokens want the last experts, and some experts get none.
Tensor make_routes(int64_t experts, int64_t chosen, bool crowded, Inputs& inputs) {
  if (chosen > experts) {
    refuse("cannot choose {} of {} experts", chosen, experts);
  }
  Tensor routes = inputs.normal({inputs.tokens(), 2, chosen});
  for (int64_t token = 0; token < inputs.tokens(); ++token) {
    const int64_t open = crowded && token % 16 != 5 ? chosen : experts;
    std::vector<int32_t> drawn = inputs.permutation(open);
    std::sort(drawn.begin(), drawn.begin() + chosen);
    for (int64_t slot = 0; slot < chosen; ++slot) {
      routes.view().at<float>(token, 0, slot) = static_cast<float>(experts - open + drawn[slot]);
    }
  }
  return routes;
}

OpInstance expert_matmul(const Parameters& parameters, Inputs& inputs) {
  const int64_t experts = parameters.count("experts");
  const int64_t chosen = parameters.count("chosen");
  const int64_t width = parameters.count("width");
  check_size({inputs.tokens(), chosen, parameters.count("rows")});
  const DType dtype = parse_weight_type(parameters.word("type"));
  const bool shared = parameters.word("input") == "shared";
  return {
      ExpertMatmul{},
      {{dtype == DType::kF32 ? kShared : kWeight,
        inputs.weights(dtype, {experts, parameters.count("rows"), width})},
       {kPerToken, inputs.activations(shared ? Shape{inputs.tokens(), width}
                                             : Shape{inputs.tokens(), chosen, width})},
       {kPerToken, make_routes(experts, chosen, parameters.word("load") == "crowded", inputs)}}};
}

OpInstance expert_bias(const Parameters& parameters, Inputs& inputs) {
  const int64_t experts = parameters.count("experts");
  const int64_t chosen = parameters.count("chosen");
  const int64_t width = parameters.count("width");
  return {ExpertBias{},
          {{kPerToken, inputs.activations({inputs.tokens(), chosen, width})},
           {kShared, inputs.normal({experts, width})},
           {kPerToken, make_routes(experts, chosen, false, inputs)}}};
}

OpInstance expert_sum(const Parameters& parameters, Inputs& inputs) {
  const int64_t chosen = parameters.count("chosen");
  const int64_t scales = parameters.count("scales");
  OpInstance instance{
      ExpertSum{},
      {{kPerToken, inputs.activations({inputs.tokens(), chosen, parameters.count("width")})},
       {kPerToken, make_routes(scales > 0 ? scales : chosen, chosen, false, inputs)}}};
  if (scales > 0) {
    instance.operands.push_back({kShared, inputs.normal({scales})});
  }
  return instance;
}

Parameters route_parameters(const OpInstance& node, int64_t /*tokens*/) {
  const auto& op = std::get<Route>(node.op);
  return Parameters()
      .set("experts", weight_width(node))
      .set("chosen", op.chosen)
      .set("weights", op.normalise ? "normalised" : "plain")
      .set("groups", op.groups)
      .set("chosen_groups", op.chosen_groups)
      .set("group_top", op.group_top)
      .set("weighed_by", node.operands.size() > 1 ? "operand" : "scores");
}

Parameters identity_routes_parameters(const OpInstance& node, int64_t /*tokens*/) {
  return Parameters().set("count", std::get<IdentityRoutes>(node.op).count);
}

Parameters expert_bias_parameters(const OpInstance& node, int64_t /*tokens*/) {
  return Parameters()
      .set("experts", node.operands[1].shape()[0])
      .set("chosen", node.operands[0].shape()[1])
      .set("width", weight_width(node));
}

template <size_t Shared>
TokenAxis all_but(const OpInstance& /*instance*/, size_t operand) {
  return operand == Shared ? TokenAxis::kNo : TokenAxis::kYes;
}

Parameters expert_matmul_parameters(const OpInstance& node, int64_t tokens) {
  return weight_parameters(node, tokens)
      .set("experts", node.operands[0].shape()[0])
      .set("chosen", node.operands[2].shape().width())
      .set("input", node.operands[1].shape().rank() == 3 ? "own" : "shared");
}

Parameters expert_sum_parameters(const OpInstance& node, int64_t /*tokens*/) {
  return Parameters()
      .set("chosen", node.operands[0].shape()[1])
      .set("width", weight_width(node))
      .set("scales", node.operands.size() > 2 ? node.operands[2].shape()[0] : 0);
}

RouteRow route_row(std::span<const float> row) {
  return {row.first(row.size() / 2), row.last(row.size() / 2)};
}

/// One expert's matrix, by the tokens of the batch that chose it.
OpInstance matmul_of_expert(const OpInstance& batch, Element& element) {
  const Operand& weights = batch.operands[0];
  const Operand& x = batch.operands[1];
  const Tensor& routes = batch.operands[2].tensor;
  const Shape& shape = weights.shape();
  const int64_t chosen = routes.shape().width();
  const auto expert_of = [&](int64_t assignment) {
    return math::routed_expert(
        routes.view().at<const float>(assignment / chosen, 0, assignment % chosen), shape[0]);
  };
  const int64_t target = element.row * chosen + element.column / shape[1];
  element = {.column = element.column % shape[1]};
  std::vector<int64_t> members;
  for (int64_t index = 0; index < batch.rows() * chosen; ++index) {
    if (expert_of(index) == expert_of(target)) {
      members.push_back(x.shape().rank() == 3 ? index : index / chosen);
      element.row += index < target ? 1 : 0;
    }
  }
  const std::vector<int64_t> rows = index_range(expert_of(target) * shape[1], shape[1]);
  return {.op = Matmul{},
          .operands = {{weights.kind, weights.read_rows(rows, {shape[1], shape[2]})},
                       {kPerToken, x.read_rows(members, {std::ssize(members), shape[2]})}},
          .random_inputs = batch.random_inputs};
}

}  // namespace

RouteChoice route_choice(const Op& op, std::span<const float> numbers,
                         std::span<const float> scores) {
  const std::vector<double> widened(scores.begin(), scores.end());
  const std::vector<int64_t> open = oracle::candidates(std::get<Route>(op), widened);
  RouteChoice choice;
  for (const float number : numbers) {
    choice.experts.push_back(math::routed_expert(number, std::ssize(scores)));
  }
  double worst_chosen = HUGE_VAL;
  double best_other = -HUGE_VAL;
  for (int64_t expert = 0; expert < std::ssize(scores); ++expert) {
    const double score = scores[expert];
    if (std::ranges::count(choice.experts, expert) == 0) {
      best_other = std::ranges::count(open, expert) > 0 ? std::max(best_other, score) : best_other;
    } else if (std::isnan(score) || score < worst_chosen) {
      worst_chosen = score;
    }
  }
  choice.margin = worst_chosen - best_other;
  if (const auto& route = std::get<Route>(op); route.chosen_groups < route.groups) {
    std::vector<double> groups = oracle::group_scores(route, widened);
    std::ranges::sort(groups, std::greater());
    choice.margin =
        std::min(choice.margin, groups[route.chosen_groups - 1] - groups[route.chosen_groups]);
  }
  return choice;
}

std::vector<OpRecord> expert_records() {
  const Parameter experts{"experts", kPositive, "5"};
  const Parameter chosen{"chosen", kPositive, "2"};
  return {
      {.op = Route::kName,
       .parameters = {experts,
                      chosen,
                      {"weights", kWord, "normalised", {"normalised", "plain"}},
                      {"scores", kWord, "distinct", {"distinct", "ties"}},
                      {"groups", kPositive, "1", {}, true},
                      {"chosen_groups", kPositive, "1", {}, true},
                      {"group_top", kPositive, "2", {}, true},
                      {"weighed_by", kWord, "scores", {"scores", "operand"}, true}},
       .make = route,
       .parameters_of = route_parameters,
       .route_row = route_row},
      {.op = ExpertMatmul::kName,
       .parameters = {weight_type_parameter(),
                      experts,
                      chosen,
                      {"rows", kPositive, "67"},
                      {"width", kPositive, "352"},
                      {"input", kWord, "shared", {"shared", "own"}},
                      {"load", kWord, "even", {"even", "crowded"}}},
       .make = expert_matmul,
       .parameters_of = expert_matmul_parameters,
       .token_axis = all_but_first,
       .value_cost = weight_width,
       .multiplies_by_weight = true,
       .routes_operand = 2,
       .inner_matmul = matmul_of_expert},
      {.op = ExpertBias::kName,
       .parameters = {experts, chosen, {"width", kPositive, "301"}},
       .make = expert_bias,
       .parameters_of = expert_bias_parameters,
       .token_axis = all_but<1>,
       .routes_operand = 2},
      {.op = ExpertSum::kName,
       .parameters = {chosen, {"width", kPositive, "301"}, {"scales", kCount, "0", {}, true}},
       .make = expert_sum,
       .parameters_of = expert_sum_parameters,
       .token_axis = all_but<2>},
      {IdentityRoutes::kName,
       {{"count", kPositive, "5"}},
       identity_routes,
       identity_routes_parameters},
  };
}

}  // namespace lockstep
