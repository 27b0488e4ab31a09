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

/// The frequency of a pair under a RopeTable. With no scaling its other factors are exactly 1.
template <typename Table>
LOCKSTEP_INLINE double scaled_frequency(const Table& table, int64_t pair, float divisor) {
  const double start = table.ramp_start;
  const double ramp = (static_cast<double>(pair) - start) / (table.ramp_end - start);
  const double share = ramp < 0 ? 0 : (ramp > 1 ? 1 : ramp);
  return rotary_frequency(table.base, pair, table.pairs) * (1 - share + share / table.stretch) /
         divisor;
}

/// Rotates the point (first, second) by an angle.
LOCKSTEP_INLINE void rotate(float& first, float& second, float cos, float sin) {
  const float rotated = fma(first, cos, -(second * sin));
  second = fma(second, cos, first * sin);
  first = rotated;
}

}  // namespace lockstep::math
