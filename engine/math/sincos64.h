// Sine and cosine in float64, for RoPE.
#pragma once

#include <cstdint>

#include "engine/math/exp64.h"

namespace lockstep::math {

struct SinCos {
  double sin;
  double cos;
};

/// For |x| < 2^40, which holds every 32-bit position.
/// Worst absolute error in 50 million samples: 1.62e-16, at -0x1.11b6893069012p+9.
LOCKSTEP_INLINE SinCos sincos64(double x) {
  constexpr double kHalfPiHigh = 0x1.921fb54442d18p+0;
  constexpr double kHalfPiLow = 0x1.1a62633145c07p-54;

  // x = n pi / 2 + r, with |r| <= pi / 4.
  const double n = round_to_even64(x * 0x1.45f306dc9c883p-1);
  const double r = __builtin_fma(-n, kHalfPiLow, __builtin_fma(-n, kHalfPiHigh, x));
  const double square = -r * r;
  const double sin = r + r * square * taylor_series<3, 2, 8>(square);
  const double cos = 1 + square * taylor_series<2, 2, 8>(square);

  switch (bit_cast<uint64_t>(n + kRoundingShift64) & 3U) {
    case 0:
      return {sin, cos};
    case 1:
      return {cos, -sin};
    case 2:
      return {-sin, -cos};
    default:
      return {-cos, sin};
  }
}

}  // namespace lockstep::math
