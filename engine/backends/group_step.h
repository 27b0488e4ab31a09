// One group's step in the exact order of a quantised matmul, for every exact kernel.
#pragma once

#include "engine/math/scalar.h"
#include "engine/tensor/groups.h"

namespace lockstep {

/// What 32 quantised activations bring to a step.
template <typename T>
struct GroupOperand {
  T dots[2];  ///< With the weights' integers: of the whole group, or with kHalved of each half.
  T scale;
  T sums[2];  ///< For each offset: the scale times the sum of the activations that it goes with.
};

/// The multiples of two halves' dot products add up to less than 2^24, and so exactly.
template <typename Block, typename T>
LOCKSTEP_INLINE T add_group(T sum, const GroupFactors<T>& factors, const GroupOperand<T>& x) {
  using math::fma;
  T integer = x.dots[0];
  if constexpr (Block::kHalved) {
    integer = fma(x.dots[1], factors.multipliers[1], integer * factors.multipliers[0]);
  }
  sum = fma(integer, factors.scale * x.scale, sum);
  for (int part = 0; part < Block::kOffsets; ++part) {
    sum = fma(factors.offsets[part], x.sums[part], sum);
  }
  return sum;
}

/// A chunk's sum for Q16. `integer` is 256 high.high + high.low + low.high, which fits in 31 bits,
/// rounded to a float. The product of the low slices is left out.
template <typename T>
LOCKSTEP_INLINE T sliced_sum(T integer, T weight_scale, T activation_scale) {
  return integer * (weight_scale * activation_scale);
}

}  // namespace lockstep
