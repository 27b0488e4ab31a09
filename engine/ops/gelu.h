#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, GPT-2's form of GELU.
struct Gelu {
  static constexpr std::string_view kName = "gelu";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    return x;
  }
};

}  // namespace lockstep
