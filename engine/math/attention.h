// How attention folds one block of keys into the blocks before it.
#pragma once

#include "engine/math/exp.h"

namespace lockstep::math {

/// The factors that bring the running sums and a block's sums to their common maximum.
template <typename T>
struct Fold {
  T keep;
  T take;

  /// Raises `running_max` to cover the block. It starts at kLowest, and the sums at zero.
  static LOCKSTEP_INLINE Fold advance(T& running_max, T block_max) {
    const T before = running_max;
    running_max = maximum(block_max, before);
    return {softmax_weight(before - running_max), softmax_weight(block_max - running_max)};
  }

  LOCKSTEP_INLINE T operator()(T running, T block) const {
    return fma(block, take, running * keep);
  }
};

/// `sum / weight`, and zero where nothing was visible.
template <typename T>
LOCKSTEP_INLINE T normalise(T sum, float weight) {
  return weight == 0 ? T(0.0F) : sum / T(weight);
}

}  // namespace lockstep::math
