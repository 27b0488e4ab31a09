// How activations become int8, in blocks of 32, for a product with quantised weights.
#pragma once

#include <cstdint>

#include "engine/math/scalar.h"

namespace lockstep::math {

/// As integers these order like magnitudes, with NaN above infinity, so their maximum is the same
/// in any order.
LOCKSTEP_INLINE uint32_t magnitude_bits(float x) {
  return bit_cast<uint32_t>(x) & 0x7FFFFFFFU;
}

/// The scale of a block, from its largest magnitude_bits(): NaN if the block is not finite.
LOCKSTEP_INLINE float activation_scale(uint32_t largest) {
  return largest < 0x7F800000U ? bit_cast<float>(largest) / 127 : __builtin_nanf("");
}

/// An integer in [-127, 127]. `scale` must be positive; any other block is all zeros. The clamp
/// matters only for a subnormal scale, which is coarsely rounded.
template <typename T>
LOCKSTEP_INLINE T activation_level(T x, T scale) {
  return minimum(T(127.0F), maximum(T(-127.0F), round_to_even(x / scale)));
}

}  // namespace lockstep::math
