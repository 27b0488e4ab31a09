// The steps of the gated delta rule between its two sums, one rounding for each operation written.
#pragma once

#include "engine/math/scalar.h"

namespace lockstep::math {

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
