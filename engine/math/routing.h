// How experts are ranked and named, on every backend.
#pragma once

#include <cstdint>

#include "engine/math/scalar.h"

namespace lockstep::math {

/// Orders a token's experts, with no ties: by score, NaN lowest and the zeros alike, and then the
/// lower number above the higher. It is never 0 or the largest value of its type.
LOCKSTEP_INLINE uint64_t expert_rank(float score, int64_t expert) {
  const auto bits = bit_cast<uint32_t>(score + 0.0F);
  const uint32_t ordered = (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return uint64_t{is_nan ? 0 : ordered} << 32U | ~static_cast<uint32_t>(expert);
}

/// Ranks a group of `size` consecutive experts as expert_rank() does one, by the sum of its `top`
/// best scores. NaN counts as minus infinity.
template <typename Scores>
LOCKSTEP_INLINE uint64_t group_rank(const Scores& scores, int64_t group, int64_t size,
                                    int64_t top) {
  float best = -kInfinity;
  float second = -kInfinity;
  for (int64_t expert = group * size; expert < (group + 1) * size; ++expert) {
    second = maximum(minimum(best, scores[expert]), second);
    best = maximum(scores[expert], best);
  }
  return expert_rank(top == 1 ? best : best + second, group);
}

/// The expert that a route names. No value, NaN included, leads outside the weights.
LOCKSTEP_INLINE int64_t routed_expert(float number, int64_t experts) {
  const auto last = static_cast<float>(experts - 1);
  return number > 0 ? min64(static_cast<int32_t>(number < last ? number : last), experts - 1) : 0;
}

}  // namespace lockstep::math
