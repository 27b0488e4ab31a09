#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y = softmax(x * scale + slope * mask), along the last axis. The mask is optional and is
/// broadcast; a row that it hides completely, with minus infinity, gives zeros. The slope is
/// ALiBi's for the head, which is the second axis of three or four; with a `max_bias` of zero it
/// is 1.
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  static constexpr float kLargestBias = 64;
  float scale = 1;
  float max_bias = 0;

  static constexpr void fields(auto& list) {
    list.required("scale", &Softmax::scale);
    list.required("max_bias", &Softmax::max_bias);
  }

  TensorType infer(const TensorType& x) const {
    expect_activations("x", x);
    expect_not_negative("scale", scale);
    expect_not_negative("max_bias", max_bias);
    if (max_bias > kLargestBias) {
      refuse("max_bias must be at most {}, but is {}", kLargestBias, max_bias);
    }
    return x;
  }

  TensorType infer(const TensorType& x, const TensorType& mask) const {
    expect_broadcast("mask", mask, x.shape);
    return infer(x);
  }
};

}  // namespace lockstep
