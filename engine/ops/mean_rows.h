#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y[t] = the mean of rows firsts[t] to lasts[t] of x, which are added in that order. Whoever
/// supplies the indices checks their range.
struct MeanRows {
  static constexpr std::string_view kName = "mean_rows";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& x, const TensorType& firsts, const TensorType& lasts) const {
    expect_activations("x", x);
    expect_rank("x", x, 2);
    expect_type("firsts", firsts, {DType::kI32, {firsts.shape[0]}});
    expect_type("lasts", lasts, firsts);
    return {DType::kF32, {firsts.shape[0], x.shape.width()}};
  }
};

}  // namespace lockstep
