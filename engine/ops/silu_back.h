#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The gradient of a Silu's x, from that of its output.
struct SiluBack {
  static constexpr std::string_view kName = "silu_back";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& gradient, const TensorType& x) const {
    expect_activations("gradient", gradient);
    expect_type("x", x, gradient);
    return x;
  }
};

}  // namespace lockstep
