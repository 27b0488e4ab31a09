// e^x in float32.
#pragma once

#include "engine/math/scalar.h"

namespace lockstep::math {

/// 2^(n + Offset) for an integer exponent in [-126, 127].
template <int Offset = 0, typename T>
LOCKSTEP_INLINE T power_of_two(T n) {
  return low_bits_as_exponent(n + T(kRoundingShift + (127 + Offset)));
}

/// e^x = series * 2^n.
template <typename T>
struct ExpParts {
  T series;
  T n;
};

/// Clamps x to [least, 89] first; e^89 is infinite already. A NaN passes through.
template <typename T>
LOCKSTEP_INLINE ExpParts<T> exp_parts(T x, float least) {
  constexpr float kLog2E = 0x1.715476p+0F;
  constexpr float kLn2High = 0x1.62e43p-1F;
  constexpr float kLn2Low = -0x1.05c61p-29F;
  x = minimum(T(89.0F), maximum(T(least), x));

  // x = n ln 2 + r, with |r| <= ln 2 / 2.
  const T n = round_to_even(x * T(kLog2E));
  const T r = fma(n, T(-kLn2Low), fma(n, T(-kLn2High), x));

  // A minimax fit of e^r, with a relative error of 3.1e-9.
  T series = T(0x1.6a2416p-10F);
  series = fma(series, r, T(0x1.1239f2p-7F));
  series = fma(series, r, T(0x1.5558f2p-5F));
  series = fma(series, r, T(0x1.555492p-3F));
  series = fma(series, r, T(0x1.fffffcp-2F));
  series = fma(series, r, T(1.0F));
  return {fma(series, r, T(1.0F)), n};
}

/// Worst error over every float: 0.894 ulps, at 0x1.4cec68p+2.
template <typename T>
LOCKSTEP_INLINE T exp(T x) {
  constexpr float kVanishes = -104;
  const auto [series, n] = exp_parts(x, kVanishes);
  // 2^n may not be a normal float, but its two halves are, and only the last product rounds.
  const T half = round_to_even(n * T(0.5F));
  return series * power_of_two(half) * power_of_two(n - half);
}

/// Softmax gives no weight to a score this far below the largest: products of smaller weights
/// would be subnormal, which is slow.
inline constexpr float kWeightCutoff = -64;

/// exp(x), and 0 below the cutoff. From there on 2^(n - 1) is a normal float, so one power serves.
template <typename T>
LOCKSTEP_INLINE T softmax_weight(T x) {
  const auto [series, n] = exp_parts(x, kWeightCutoff);
  return select(x < T(kWeightCutoff), T(0.0F), (series + series) * power_of_two<-1>(n));
}

}  // namespace lockstep::math
