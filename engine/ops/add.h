#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = a + b, where b is broadcast to the shape of a.
struct Add {
  static constexpr std::string_view kName = "add";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;

  TensorType infer(const TensorType& a, const TensorType& b) const {
    expect_activations("a", a);
    expect_broadcast("b", b, a.shape);
    return a;
  }
};

}  // namespace lockstep
