#pragma once

#include <string_view>

#include "engine/ops/rope.h"

namespace lockstep {

/// The gradient of a Rope's x, from that of its output: each pair is rotated the other way.
struct RopeBack {
  static constexpr std::string_view kName = "rope_back";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  static constexpr float kDirection = -1;
  RopeStyle style = RopeStyle::kAdjacent;

  static constexpr void fields(auto& list) { list.required("style", &RopeBack::style); }

  TensorType infer(const TensorType& gradient, const TensorType& table) const {
    expect_activations("gradient", gradient);
    expect_rank("gradient", gradient, 3);
    return Rope{style}.infer(gradient, table);
  }
};

}  // namespace lockstep
