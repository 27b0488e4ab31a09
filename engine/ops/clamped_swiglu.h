#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// gpt-oss's gate: y = g sigmoid(alpha g) (u + 1), where g is `gate` held below the limit and u is
/// `up` held within it.
struct ClampedSwiglu {
  static constexpr std::string_view kName = "clamped_swiglu";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float alpha = 1.702F;
  float limit = 7;

  static constexpr void fields(auto& list) {
    list.required("alpha", &ClampedSwiglu::alpha);
    list.required("limit", &ClampedSwiglu::limit);
  }

  TensorType infer(const TensorType& gate, const TensorType& up) const {
    expect_activations("gate", gate);
    expect_type("up", up, gate);
    expect_not_negative("alpha", alpha);
    expect_not_negative("limit", limit);
    return gate;
  }
};

}  // namespace lockstep
