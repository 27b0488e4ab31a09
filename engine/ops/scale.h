#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = x * factor.
struct Scale {
  static constexpr std::string_view kName = "scale";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float factor = 1;

  static constexpr void fields(auto& list) { list.required("factor", &Scale::factor); }

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    expect_not_negative("the size of factor", factor < 0 ? -factor : factor);
    return x;
  }
};

}  // namespace lockstep
