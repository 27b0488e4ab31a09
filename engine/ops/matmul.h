#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y[t, r] = the sum over k of x[t, k] * weight[r, k].
struct Matmul {
  static constexpr std::string_view kName = "matmul";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& weight, const TensorType& x) const {
    expect_matrix("weight", weight);
    expect_type("x", x, {DType::kF32, {x.shape[0], weight.shape.width()}});
    return {DType::kF32, {x.shape[0], weight.shape[0]}};
  }
};

}  // namespace lockstep
