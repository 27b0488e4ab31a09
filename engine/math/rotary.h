// The arithmetic of RoPE, shared by every backend.
#pragma once

#include <cstdint>

#include "engine/math/log64.h"
#include "engine/math/scalar.h"
#include "engine/math/sincos64.h"

namespace lockstep::math {

/// base^(-pair / pairs).
LOCKSTEP_INLINE double rotary_frequency(float base, int64_t pair, int64_t pairs) {
  return exp64(log64(base) * (static_cast<double>(-pair) / static_cast<double>(pairs)));
}

/// Turns the point (first, second) by an angle.
LOCKSTEP_INLINE void rotate(float& first, float& second, float cos, float sin) {
  const float turned = fused(first, cos, -(second * sin));
  second = fused(second, cos, first * sin);
  first = turned;
}

}  // namespace lockstep::math
