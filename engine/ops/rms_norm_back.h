#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The gradient of an RmsNorm's x, from that of its output.
struct RmsNormBack {
  static constexpr std::string_view kName = "rms_norm_back";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float epsilon = 1e-5F;

  static constexpr void fields(auto& list) { list.required("epsilon", &RmsNormBack::epsilon); }

  TensorType infer(const TensorType& gradient, const TensorType& x) const {
    expect_activations("gradient", gradient);
    expect_type("x", x, gradient);
    expect_not_negative("epsilon", epsilon);
    return x;
  }
};

}  // namespace lockstep
