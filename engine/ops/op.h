// The list of ops. Each is a struct of typed parameters with a validator, above all backends.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/ops/add.h"
#include "engine/ops/attention.h"
#include "engine/ops/cache_read.h"
#include "engine/ops/cache_write.h"
#include "engine/ops/expert_matmul.h"
#include "engine/ops/expert_sum.h"
#include "engine/ops/gelu.h"
#include "engine/ops/get_rows.h"
#include "engine/ops/layer_norm.h"
#include "engine/ops/matmul.h"
#include "engine/ops/mul.h"
#include "engine/ops/rms_norm.h"
#include "engine/ops/rope.h"
#include "engine/ops/rope_table.h"
#include "engine/ops/route.h"
#include "engine/ops/silu.h"
#include "engine/ops/softmax.h"

namespace lockstep {

using Op =
    std::variant<Add, Attention, CacheRead, CacheWrite, ExpertMatmul, ExpertSum, Gelu, GetRows,
                 LayerNorm, Matmul, Mul, RmsNorm, Rope, RopeTable, Route, Silu, Softmax>;

inline constexpr size_t kMaxInputs = 6;

std::string_view name_of(const Op& op);
Aliasing aliasing_of(const Op& op);
std::vector<std::string> op_names();

/// The type of the output. An InputError names the op and what is wrong.
TensorType infer(const Op& op, std::span<const TensorType> inputs);

}  // namespace lockstep
