// The list of ops. Each is a struct of typed parameters with a validator, above all backends.
// An op with parameters lists them in fields(); see base/fields.h.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/ops/add.h"
#include "engine/ops/attention.h"
#include "engine/ops/broadcast_back.h"
#include "engine/ops/cache_read.h"
#include "engine/ops/cache_write.h"
#include "engine/ops/causal_conv.h"
#include "engine/ops/clamped_swiglu.h"
#include "engine/ops/concat.h"
#include "engine/ops/cross_entropy.h"
#include "engine/ops/cross_entropy_back.h"
#include "engine/ops/expert_bias.h"
#include "engine/ops/expert_matmul.h"
#include "engine/ops/expert_sum.h"
#include "engine/ops/gated_delta_net.h"
#include "engine/ops/gelu.h"
#include "engine/ops/gelu_erf.h"
#include "engine/ops/get_rows.h"
#include "engine/ops/get_rows_back.h"
#include "engine/ops/identity_routes.h"
#include "engine/ops/layer_norm.h"
#include "engine/ops/matmul.h"
#include "engine/ops/mean_rows.h"
#include "engine/ops/mul.h"
#include "engine/ops/out_prod.h"
#include "engine/ops/rms_norm.h"
#include "engine/ops/rms_norm_back.h"
#include "engine/ops/rope.h"
#include "engine/ops/rope_back.h"
#include "engine/ops/rope_table.h"
#include "engine/ops/route.h"
#include "engine/ops/scale.h"
#include "engine/ops/sigmoid.h"
#include "engine/ops/silu.h"
#include "engine/ops/silu_back.h"
#include "engine/ops/softcap.h"
#include "engine/ops/softmax.h"
#include "engine/ops/softmax_back.h"
#include "engine/ops/softplus.h"

namespace lockstep {

using Op =
    std::variant<Add, Attention, BroadcastBack, CacheRead, CacheWrite, CausalConv, ClampedSwiglu,
                 Concat, CrossEntropy, CrossEntropyBack, ExpertBias, ExpertMatmul, ExpertSum,
                 GatedDeltaNet, Gelu, GeluErf, GetRows, GetRowsBack, IdentityRoutes, LayerNorm,
                 Matmul, MeanRows, Mul, OutProd, RmsNorm, RmsNormBack, Rope, RopeBack, RopeTable,
                 Route, Scale, Sigmoid, Silu, SiluBack, Softcap, Softmax, SoftmaxBack, Softplus>;

inline constexpr size_t kMaxInputs = 8;

std::string_view name_of(const Op& op);
Aliasing aliasing_of(const Op& op);
/// The input that its output may lie over.
size_t aliased_input(const Op& op);
/// Whether a token's result depends on the earlier tokens of its sequence through a state. That is
/// the op's first input, which has an entry for each sequence and is updated in place. Its last two
/// inputs are the tokens' positions and sequences. A sequence's tokens come in order, with any
/// others between them. At position 0 the state counts as zeros, whatever it holds.
bool is_recurrent(const Op& op);
std::vector<std::string> op_names();

/// The type of the output. An InputError names the op and what is wrong.
TensorType infer(const Op& op, std::span<const TensorType> inputs);

}  // namespace lockstep
