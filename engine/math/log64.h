// The natural logarithm in float64.
#pragma once

#include <cstdint>

#include "engine/math/exp64.h"

namespace lockstep::math {

/// Worst error in 50 million samples: 0.873 ulps, at 0x1.677bec73c7858p-1.
LOCKSTEP_INLINE double log64(double x) {
  constexpr double kInfinity64 = __builtin_huge_val();
  if (x == 0) {
    return -kInfinity64;
  }
  if (const bool ordinary = x > 0 && x < kInfinity64; !ordinary) {
    return x > 0 ? x : __builtin_nan("");
  }

  // x = 2^n m, with m between the square roots of 1/2 and of 2.
  const bool subnormal = x < 0x1p-1022;
  const uint64_t bits = bit_cast<uint64_t>(subnormal ? x * 0x1p54 : x);
  double n = static_cast<double>(bits >> 52U) - (subnormal ? 1023 + 54 : 1023);
  double m = bit_cast<double>((bits & ((uint64_t{1} << 52U) - 1)) | bit_cast<uint64_t>(1.0));
  if (m > 0x1.6a09e667f3bcdp+0) {
    m /= 2;
    n += 1;
  }

  // log(1 + f) = 2 (s + s^3 / 3 + s^5 / 5 + ...) with s = f / (2 + f), and 2 s = f - s f.
  const double f = m - 1;
  const double s = f / (2 + f);
  double series = 0;
  for (int power = 23; power >= 3; power -= 2) {
    series = (series + 2.0 / power) * (s * s);
  }
  return n * kLn2High64 + (f - (s * (f - series) - n * kLn2Low64));
}

}  // namespace lockstep::math
