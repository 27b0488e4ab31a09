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

}  // namespace lockstep
