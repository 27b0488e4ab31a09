// activation_level() for the values of one block, where a division costs as much as on a GPU.
#pragma once

#include "engine/math/quantise.h"

namespace lockstep::math {

/// From a correctly rounded reciprocal, one correction gives the correctly rounded quotient
/// (Markstein, 1990), as long as nothing underflows. So a tiny block is first scaled up, exactly.
class LevelDivider {
 public:
  /// `scale` must be positive.
  LOCKSTEP_INLINE explicit LevelDivider(float scale)
      : lift_(scale < 0x1p-60F ? 0x1p80F : 1.0F), scale_(scale * lift_), reciprocal_(1 / scale_) {}

  /// The level of a value of the block, in the low bytes.
  template <int Largest = kLargestInt8>
  LOCKSTEP_INLINE uint32_t level_bits(float x) const {
    const float lifted = x * lift_;
    const float guess = lifted * reciprocal_;
    const float quotient = fma(fma(-guess, scale_, lifted), reciprocal_, guess);
    return bit_cast<uint32_t>(minimum(float{Largest}, maximum(float{-Largest}, quotient)) +
                              kRoundingShift);
  }

 private:
  float lift_;
  float scale_;
  float reciprocal_;
};

}  // namespace lockstep::math
