// The steps of the gated delta rule, one rounding for each operation written.
#pragma once

#include "engine/math/scalar.h"
#include "engine/ops/orders.h"

namespace lockstep::math {

template <typename T>
LOCKSTEP_INLINE T fold_lanes(const T (&sums)[kDeltaLanes]) {
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

/// What a column of the state learns. `recalled` is its product with the key, before its decay.
template <typename T>
LOCKSTEP_INLINE T delta(T value, T recalled, T decay, T beta) {
  return (value - decay * recalled) * beta;
}

template <typename T>
LOCKSTEP_INLINE T updated(T state, T decay, T key, T delta) {
  return fma(key, delta, decay * state);
}

}  // namespace lockstep::math
