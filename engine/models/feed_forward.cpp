#include "engine/models/feed_forward.h"

namespace lockstep {

ValueId gated_network(Forward& pass, ValueId x, const Op& activation, int64_t width,
                      const std::string& suffix) {
  ValueId gate = pass.linear("ffn_gate" + suffix, x, width);
  const ValueId up = pass.linear("ffn_up" + suffix, x, width);
  gate = pass.apply("ffn_activation" + suffix, activation, {gate});
  const ValueId gated = pass.apply("ffn_gated" + suffix, Mul{}, {gate, up});
  return pass.linear("ffn_down" + suffix, gated, pass.config().hidden_size);
}

ValueId gated_experts(Forward& pass, ValueId x, const Op& activation, ValueId routes) {
  const int64_t width = pass.config().expert_intermediate_size;
  ValueId gate = pass.expert_linear("gate", x, routes, width);
  const ValueId up = pass.expert_linear("up", x, routes, width);
  gate = pass.apply("expert_activation", activation, {gate});
  const ValueId gated = pass.apply("expert_gated", Mul{}, {gate, up});
  return pass.expert_linear("down", gated, routes, pass.config().hidden_size);
}

ValueId softmax_routes(Forward& pass, ValueId x) {
  const ModelConfig& config = pass.config();
  const ValueId router = pass.linear("ffn_gate_inp", x, config.experts);
  const ValueId scores = pass.apply("ffn_scores", Softmax{}, {router});
  return pass.apply("ffn_routes", Route{config.chosen_experts, config.normalise_routes}, {scores});
}

/// DeepSeek V2 scores a group by its best expert, and V3 by its best two.
ValueId biased_routes(Forward& pass, ValueId x) {
  const ModelConfig& config = pass.config();
  const Mixture& mixture = config.mixture;
  const ValueId router = pass.linear("ffn_gate_inp", x, config.experts);
  const ValueId weights =
      pass.apply("ffn_scores", mixture.sigmoid ? Op(Sigmoid{}) : Op(Softmax{}), {router});
  ValueId scores = weights;
  if (pass.has("exp_probs_b.bias")) {
    scores = pass.apply("ffn_scores_bias", Add{},
                        {weights, pass.tensor("exp_probs_b.bias", {config.experts})});
  }
  const Route route{config.chosen_experts, config.normalise_routes, mixture.groups,
                    mixture.chosen_groups, mixture.sigmoid ? 2 : 1};
  return pass.apply("ffn_routes", route, {scores, weights});
}

ValueId mixture_of_experts(Forward& pass, ValueId x, ValueId routes) {
  const Mixture& mixture = pass.config().mixture;
  ValueId sum =
      pass.apply("expert_sum", ExpertSum{}, {gated_experts(pass, x, Silu{}, routes), routes});
  if (mixture.scale != 1) {
    sum = pass.apply("expert_scale", Scale{mixture.scale}, {sum});
  }
  const int64_t width = mixture.gated_shared_size > 0
                            ? mixture.gated_shared_size
                            : mixture.shared_experts * pass.config().expert_intermediate_size;
  if (width == 0) {
    return sum;
  }
  ValueId shared = gated_network(pass, x, Silu{}, width, "_shexp");
  if (mixture.gated_shared_size > 0) {
    const ValueId gate =
        pass.apply("ffn_weight_shexp", Sigmoid{}, {pass.linear("ffn_gate_inp_shexp", x, 1)});
    shared = pass.apply("ffn_weighed_shexp", Mul{}, {shared, gate});
  }
  return pass.apply("ffn_sum", Add{}, {sum, shared});
}

}  // namespace lockstep
