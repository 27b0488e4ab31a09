#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y[t, c] = x[t, c] plus the row of `biases` [experts, width] of token t's cth expert. An expert's
/// number that is out of range counts as the nearest.
struct ExpertBias {
  static constexpr std::string_view kName = "expert_bias";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& x, const TensorType& biases, const TensorType& routes) const {
    expect_activations("x", x);
    expect_rank("x", x, 3);
    expect_type("biases", biases, {DType::kF32, {biases.shape[0], x.shape.width()}});
    expect_type("routes", routes, {DType::kF32, {x.shape[0], 2, x.shape[1]}});
    return x;
  }
};

}  // namespace lockstep
