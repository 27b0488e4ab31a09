#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The rotations of RoPE, which all layers share: y[t, 0, i] is the cosine and y[t, 1, i] the sine
/// of positions[t] * base^(-i / pairs). Angles are computed and reduced in float64.
struct RopeTable {
  static constexpr std::string_view kName = "rope_table";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  int64_t pairs = 32;
  float base = 10000;

  TensorType infer(const TensorType& positions) const {
    expect_type("positions", positions, {DType::kI32, {positions.shape[0]}});
    if (pairs < 1) {
      refuse("pairs must be positive, but is {}", pairs);
    }
    expect_not_negative("base", base);
    if (base < 1) {
      refuse("base must be at least 1, but is {}", base);
    }
    return {DType::kF32, {positions.shape[0], 2, pairs}};
  }
};

}  // namespace lockstep
