#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = cap tanh(x / cap).
struct Softcap {
  static constexpr std::string_view kName = "softcap";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float cap = 30;

  static constexpr void fields(auto& list) { list.required("cap", &Softcap::cap); }

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    expect_not_negative("cap", cap);
    if (cap < 1) {
      refuse("cap must be at least 1, but is {}", cap);
    }
    return x;
  }
};

}  // namespace lockstep
