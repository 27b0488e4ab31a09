#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = log(1 + e^x).
struct Softplus {
  static constexpr std::string_view kName = "softplus";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    return x;
  }
};

}  // namespace lockstep
