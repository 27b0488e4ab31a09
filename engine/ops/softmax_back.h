#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"
#include "engine/ops/softmax.h"

namespace lockstep {

/// The gradient of a Softmax's x, from that of its output y: scale * y * (gradient - the row's sum
/// of gradient * y). The mask and ALiBi act only through y, so `max_bias` changes nothing.
struct SoftmaxBack {
  static constexpr std::string_view kName = "softmax_back";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  float scale = 1;
  float max_bias = 0;

  static constexpr void fields(auto& list) {
    list.required("scale", &SoftmaxBack::scale);
    list.required("max_bias", &SoftmaxBack::max_bias);
  }

  TensorType infer(const TensorType& gradient, const TensorType& y) const {
    expect_activations("gradient", gradient);
    expect_type("y", y, gradient);
    return Softmax{scale, max_bias}.infer(gradient);
  }
};

}  // namespace lockstep
