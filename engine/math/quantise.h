// How activations become integers for a product with quantised weights: int8 in blocks of 32, or
// for Q16 two int8 slices in chunks of 256.
#pragma once

#include <cstdint>

#include "engine/math/scalar.h"

namespace lockstep::math {

inline constexpr int kLargestInt8 = 127;
inline constexpr int kLargestInt16 = 127 * 256;

/// As integers these order like magnitudes, with NaN above infinity, so their maximum is the same
/// in any order.
LOCKSTEP_INLINE uint32_t magnitude_bits(float x) {
  return bit_cast<uint32_t>(x) & 0x7FFFFFFFU;
}

/// The scale of a block, from its largest magnitude_bits(): NaN if the block is not finite.
template <int Largest = kLargestInt8>
LOCKSTEP_INLINE float activation_scale(uint32_t largest) {
  return largest < 0x7F800000U ? bit_cast<float>(largest) / Largest : __builtin_nanf("");
}

/// An integer in [-Largest, Largest]. `scale` must be positive; any other block is all zeros. The
/// clamp matters only for a subnormal scale, which is coarsely rounded.
template <int Largest = kLargestInt8, typename T>
LOCKSTEP_INLINE T activation_level(T x, T scale) {
  return minimum(T(float{Largest}), maximum(T(float{-Largest}), round_to_even(x / scale)));
}

/// A level is 256 times this, plus its own low byte as a signed number.
LOCKSTEP_INLINE int32_t high_slice(int32_t level) {
  return (level + 128) >> 8;
}

}  // namespace lockstep::math
