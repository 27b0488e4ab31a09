#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// A depthwise convolution of x [tokens, channels] along each sequence, with `weight` [channels,
/// taps]. The last tap meets the token itself. `state` [sequences, taps - 1, channels] holds each
/// sequence's last inputs, the oldest first. It is recurrent: see is_recurrent().
struct CausalConv {
  static constexpr std::string_view kName = "causal_conv";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  static constexpr bool kRecurrent = true;
  static constexpr int64_t kMaxTaps = 8;
  enum Input : uint8_t { kState, kX, kWeight, kPositions, kSequenceIds };

  TensorType infer(const TensorType& state, const TensorType& x, const TensorType& weight,
                   const TensorType& positions, const TensorType& sequences) const {
    expect_activations("x", x);
    expect_rank("x", x, 2);
    const int64_t channels = x.shape.width();
    const int64_t taps = weight.shape.width();
    if (taps < 2 || taps > kMaxTaps) {
      refuse("a convolution must have 2 to {} taps, but has {}", kMaxTaps, taps);
    }
    expect_type("weight", weight, {DType::kF32, {channels, taps}});
    expect_type("state", state, {DType::kF32, {state.shape[0], taps - 1, channels}});
    expect_type("positions", positions, {DType::kI32, {x.shape[0]}});
    expect_type("sequences", sequences, {DType::kI32, {x.shape[0]}});
    return x;
  }
};

}  // namespace lockstep
