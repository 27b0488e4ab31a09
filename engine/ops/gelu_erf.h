#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = x (1 + erf(x / sqrt(2))) / 2, which is GELU as it is defined, and as BERT has it.
struct GeluErf {
  static constexpr std::string_view kName = "gelu_erf";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    return x;
  }
};

}  // namespace lockstep
