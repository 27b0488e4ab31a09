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

template <typename T>
LOCKSTEP_INLINE T sigmoid(T x) {
  return T(1.0F) / silu_denominator(x);
}

/// x times the normal distribution function. Its tail beyond |x| is e^(-x^2 / 2) t p(t) with
/// t = 1 / (1 + |x| / 4), where p is a minimax fit with a relative error of 2.4e-8.
template <typename T>
LOCKSTEP_INLINE T gelu_erf(T x) {
  const T t = T(1.0F) / fma(maximum(x * T(-1.0F), x), T(0.25F), T(1.0F));
  T p = T(0x1.1966aap-6F);
  p = fma(p, t, T(-0x1.0ec902p-4F));
  p = fma(p, t, T(0x1.e8d432p-5F));
  p = fma(p, t, T(0x1.1d49e0p-6F));
  p = fma(p, t, T(0x1.6b91c8p-6F));
  p = fma(p, t, T(0x1.4d5468p-4F));
  p = fma(p, t, T(0x1.2eb058p-4F));
  p = fma(p, t, T(0x1.857d92p-4F));
  p = fma(p, t, T(0x1.97bdccp-4F));
  p = fma(p, t, T(0x1.988e36p-4F));
  const T tail = p * t * exp(x * x * T(-0.5F));
  return x * select(x < T(0.0F), tail, T(1.0F) - tail);
}

/// Below 1, where the formula with e^2u would cancel, tanh is its continued fraction up to 13.
template <typename T>
LOCKSTEP_INLINE T softcap(T x, float cap) {
  const T u = x / T(cap);
  const T s = u * u;
  const T above = fma(fma(s + T(378.0F), s, T(17325.0F)), s, T(135135.0F));
  const T below = fma(fma(fma(s, T(28.0F), T(3150.0F)), s, T(62370.0F)), s, T(135135.0F));
  const T far = T(1.0F) - T(2.0F) / (T(1.0F) + exp(u + u));
  return select(s < T(1.0F), x * (above / below), T(cap) * far);
}

template <typename T>
LOCKSTEP_INLINE T clamped_swiglu(T gate, T up, float alpha, float limit) {
  gate = minimum(T(limit), gate);
  up = maximum(T(-limit), minimum(T(limit), up));
  return gate / silu_denominator(gate * T(alpha)) * (up + T(1.0F));
}

}  // namespace lockstep::math
