#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y[t, c] is the Matmul of x by the matrix of token t's cth expert, with the same bits. `weights`
/// is [experts, rows, width]. x is [tokens, width], or [tokens, chosen, width] where each expert
/// has an input of its own. An expert's number that is out of range counts as the nearest.
struct ExpertMatmul {
  static constexpr std::string_view kName = "expert_matmul";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& weights, const TensorType& x, const TensorType& routes) const {
    expect_rank("weights", weights, 3);
    const int64_t tokens = x.shape[0];
    const int64_t chosen = routes.shape.width();
    const int64_t width = weights.shape.width();
    expect_matrix("an expert's matrix", {weights.dtype, {weights.shape[1], width}});
    expect_type("routes", routes, {DType::kF32, {tokens, 2, chosen}});
    expect_type(
        "x", x,
        {DType::kF32, x.shape.rank() == 3 ? Shape{tokens, chosen, width} : Shape{tokens, width}});
    return {DType::kF32, {tokens, chosen, weights.shape[1]}};
  }
};

}  // namespace lockstep
