#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The rotations of RoPE, which all layers share: y[t, 0, i] is the cosine and y[t, 1, i] the sine
/// of positions[t] times the frequency base^(-i / pairs), each times `magnitude`. Angles are
/// computed and reduced in float64.
///
/// To stretch a model over more positions, a share r of each frequency is divided by `stretch`. It
/// rises from 0 at pair `ramp_start` to 1 at `ramp_end`, which is YaRN; by default it is 1 for all
/// pairs, which is linear scaling. Llama 3 stores a divisor for each frequency instead.
struct RopeTable {
  static constexpr std::string_view kName = "rope_table";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  int64_t pairs = 32;
  float base = 10000;
  float stretch = 1;
  float ramp_start = -1;
  float ramp_end = 0;
  float magnitude = 1;

  static constexpr void fields(auto& list) {
    list.required("pairs", &RopeTable::pairs);
    list.required("base", &RopeTable::base);
    list.required("stretch", &RopeTable::stretch);
    list.required("ramp_start", &RopeTable::ramp_start);
    list.required("ramp_end", &RopeTable::ramp_end);
    list.required("magnitude", &RopeTable::magnitude);
  }

  bool operator==(const RopeTable& other) const = default;

  TensorType infer(const TensorType& positions) const {
    expect_type("positions", positions, {DType::kI32, {positions.shape[0]}});
    if (pairs < 1) {
      refuse("pairs must be positive, but is {}", pairs);
    }
    expect_not_negative("base", base);
    if (base < 1) {
      refuse("base must be at least 1, but is {}", base);
    }
    expect_not_negative("magnitude", magnitude);
    expect_not_negative("stretch", stretch);
    if (stretch < 0x1p-10F) {
      refuse("stretch must be at least 2^-10, but is {}", stretch);
    }
    expect_not_negative("the ramp's length", static_cast<double>(ramp_end) - ramp_start);
    if (ramp_end == ramp_start) {
      refuse("the ramp must end after it starts");
    }
    return {DType::kF32, {positions.shape[0], 2, pairs}};
  }

  TensorType infer(const TensorType& positions, const TensorType& divisors) const {
    expect_type("divisors", divisors, {DType::kF32, {pairs}});
    return infer(positions);
  }
};

}  // namespace lockstep
