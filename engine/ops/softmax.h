#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = softmax(x * scale + mask), along the last axis. The mask is optional and is broadcast; a row
/// that it hides completely, with minus infinity, gives zeros.
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float scale = 1;

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    expect_not_negative("scale", scale);
    return x;
  }

  TensorType infer(const TensorType& x, const TensorType& mask) const {
    expect_broadcast("mask", mask, x.shape);
    return infer(x);
  }
};

}  // namespace lockstep
