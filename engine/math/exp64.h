// e^x in float64, for RoPE frequencies and log-likelihoods.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep::math {

/// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
inline constexpr double kLn2High64 = 0x1.62e42feep-1;
inline constexpr double kLn2Low64 = 0x1.a39ef35793c76p-33;

inline constexpr double kRoundingShift64 = 0x1.8p52;

/// To the nearest integer, ties to even, for |x| < 2^51.
LOCKSTEP_INLINE double round_to_even64(double x) {
  return (x + kRoundingShift64) - kRoundingShift64;
}

/// 2^n for an integer n in [-1022, 1023].
LOCKSTEP_INLINE double power_of_two64(double n) {
  return bit_cast<double>(bit_cast<uint64_t>(n + (kRoundingShift64 + 1023)) << 52U);
}

/// The sum of x^k / (First + k Step)! for k from 0 to Terms - 1, by Horner's rule.
template <int First, int Step, int Terms>
LOCKSTEP_INLINE double taylor_series(double x) {
  double factorial = 1;
  for (int factor = 2; factor <= First; ++factor) {
    factorial *= factor;
  }
  if constexpr (Terms == 1) {
    return 1 / factorial;
  } else {
    return 1 / factorial + x * taylor_series<First + Step, Step, Terms - 1>(x);
  }
}

/// Worst error in 50 million samples: 0.958 ulps, at 0x1.441010c1763d8p+8.
LOCKSTEP_INLINE double exp64(double x) {
  x = x < -746 ? -746 : x;
  x = x > 710 ? 710 : x;
  const double n = round_to_even64(x * 0x1.71547652b82fep+0);
  const double r = (x - n * kLn2High64) - n * kLn2Low64;
  const double series = 1 + (r + r * r * taylor_series<2, 1, 12>(r));
  const double half = round_to_even64(n * 0.5);
  return series * power_of_two64(half) * power_of_two64(n - half);
}

}  // namespace lockstep::math
