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

}  // namespace lockstep
