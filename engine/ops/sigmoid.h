#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = 1 / (1 + e^-x).
struct Sigmoid {
  static constexpr std::string_view kName = "sigmoid";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    return x;
  }
};

}  // namespace lockstep
