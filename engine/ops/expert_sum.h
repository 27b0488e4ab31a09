#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y[t] = the sum over c of x[t, c] times the weight of token t's cth expert, in that order.
/// `scales` [experts] is optional, and multiplies each expert's weight first.
struct ExpertSum {
  static constexpr std::string_view kName = "expert_sum";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& x, const TensorType& routes) const {
    expect_activations("x", x);
    expect_rank("x", x, 3);
    expect_type("routes", routes, {DType::kF32, {x.shape[0], 2, x.shape[1]}});
    return {DType::kF32, {x.shape[0], x.shape[2]}};
  }

  TensorType infer(const TensorType& x, const TensorType& routes, const TensorType& scales) const {
    expect_type("scales", scales, {DType::kF32, {scales.shape[0]}});
    return infer(x, routes);
  }
};

}  // namespace lockstep
