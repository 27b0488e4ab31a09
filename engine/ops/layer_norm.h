#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = (x - mean(x)) / sqrt(variance(x) + epsilon), along the last axis.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float epsilon = 1e-5F;

  static constexpr void fields(auto& list) { list.required("epsilon", &LayerNorm::epsilon); }

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    expect_not_negative("epsilon", epsilon);
    return x;
  }
};

}  // namespace lockstep
