// Records of the ops of a mixture of experts.
#include <algorithm>
#include <cmath>

#include "harness/records/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// With "ties" the scores take five values, the two zeros among them.
Problem route(const Parameters& parameters, Inputs& inputs) {
  Tensor scores = inputs.activations({inputs.tokens(), parameters.count("experts")});
  if (parameters.word("scores") == "ties") {
    for (float& score : scores.values<float>()) {
      score =
          std::abs(score) < 1.5F ? std::copysign(0.0F, score) : std::trunc(std::abs(score) * 1.3F);
    }
  }
  return {Route{parameters.count("chosen"), parameters.word("weights") == "normalised"},
          {{kPerToken, std::move(scores)}}};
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

Problem expert_matmul(const Parameters& parameters, Inputs& inputs) {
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

Problem expert_sum(const Parameters& parameters, Inputs& inputs) {
  const int64_t chosen = parameters.count("chosen");
  return {ExpertSum{},
          {{kPerToken, inputs.activations({inputs.tokens(), chosen, parameters.count("width")})},
           {kPerToken, make_routes(chosen, chosen, false, inputs)}}};
}

}  // namespace

std::vector<Record> expert_records() {
  const Parameter experts{"experts", kPositive, "5"};
  const Parameter chosen{"chosen", kPositive, "2"};
  return {
      {Route::kName,
       {experts,
        chosen,
        {"weights", kWord, "normalised", {"normalised", "plain"}},
        {"scores", kWord, "distinct", {"distinct", "ties"}}},
       route},
      {ExpertMatmul::kName,
       {weight_type_parameter(),
        experts,
        chosen,
        {"rows", kPositive, "67"},
        {"width", kPositive, "352"},
        {"input", kWord, "shared", {"shared", "own"}},
        {"load", kWord, "even", {"even", "crowded"}}},
       expert_matmul},
      {ExpertSum::kName, {chosen, {"width", kPositive, "301"}}, expert_sum},
  };
}

}  // namespace lockstep
