// The operations that generic math code uses, for a single float. Each SIMD layer offers the same
// ones for its vector, so one source gives the same bits on every instruction set and on the GPU.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep::math {

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLowest = -0x1.fffffep127F;

/// a * b + c, rounded once.
LOCKSTEP_INLINE float fma(float a, float b, float c) {
  return __builtin_fmaf(a, b, c);
}

LOCKSTEP_INLINE float select(bool condition, float if_true, float if_false) {
  return condition ? if_true : if_false;
}

/// `candidate` if it is larger, else `current`; so `current` if either is NaN or both are zeros.
/// The libraries' max functions disagree on those cases.
LOCKSTEP_INLINE float maximum(float candidate, float current) {
  return candidate > current ? candidate : current;
}

LOCKSTEP_INLINE float minimum(float candidate, float current) {
  return candidate < current ? candidate : current;
}

/// The float whose exponent field is the low byte of `x`'s bits.
LOCKSTEP_INLINE float low_bits_as_exponent(float x) {
  return bit_cast<float>(bit_cast<uint32_t>(x) << 23U);
}

/// Added to a float below 2^22, this rounds it to an integer, which then fills the low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

/// To the nearest integer, ties to even, for |x| < 2^22.
template <typename T>
LOCKSTEP_INLINE T round_to_even(T x) {
  return (x + T(kRoundingShift)) - T(kRoundingShift);
}

}  // namespace lockstep::math
