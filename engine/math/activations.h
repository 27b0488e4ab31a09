// Activation functions, one rounding for each operation written.
#pragma once

#include "engine/math/exp.h"

namespace lockstep::math {

template <typename T>
LOCKSTEP_INLINE T silu_denominator(T x) {
  return T(1.0F) + exp(x * T(-1.0F));
}

template <typename T>
LOCKSTEP_INLINE T silu(T x) {
  return x / silu_denominator(x);
}

/// x (1 + tanh(u)) / 2 with u = sqrt(2 / pi) (x + 0.044715 x^3), written as x / (1 + e^(-2u)),
/// which does not cancel for negative x.
template <typename T>
LOCKSTEP_INLINE T gelu(T x) {
  constexpr float kLinear = -0x1.988454p+0F;  // -2 sqrt(2 / pi)
  constexpr float kCubic = -0x1.2444f2p-4F;   // That times 0.044715.
  return x / (T(1.0F) + exp(x * fma(x * x, T(kCubic), T(kLinear))));
}

}  // namespace lockstep::math
