// Gated feed-forward networks, alone and as experts.
#pragma once

#include "engine/models/forward.h"

namespace lockstep {

/// down(activation(gate x) * up x), with the tensors ffn_gate`suffix` and so on.
ValueId gated_network(Forward& pass, ValueId x, const Op& activation, int64_t width,
                      const std::string& suffix = "");

/// The same by each of a token's experts, as [tokens, chosen, hidden size].
ValueId gated_experts(Forward& pass, ValueId x, const Op& activation, ValueId routes);

/// The likeliest experts under a softmax of ffn_gate_inp x.
ValueId softmax_routes(Forward& pass, ValueId x);

/// The experts that the model's Mixture chooses. A bias helps to choose them, where the model has
/// one, but is no part of their weights.
ValueId biased_routes(Forward& pass, ValueId x);

/// The weighed sum of a token's experts, and of those that every token goes through.
ValueId mixture_of_experts(Forward& pass, ValueId x, ValueId routes);

}  // namespace lockstep
