// How experts are ranked and named, on every backend.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep::math {

/// Orders a token's experts, with no ties: by score, NaN lowest and the zeros alike, and then the
/// lower number above the higher. It is never 0 or the largest value of its type.
LOCKSTEP_INLINE uint64_t expert_rank(float score, int64_t expert) {
  const auto bits = bit_cast<uint32_t>(score + 0.0F);
  const uint32_t ordered = (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return uint64_t{is_nan ? 0 : ordered} << 32U | ~static_cast<uint32_t>(expert);
}

/// The expert that a route names. No value, NaN included, leads outside the weights.
LOCKSTEP_INLINE int64_t routed_expert(float number, int64_t experts) {
  const auto last = static_cast<float>(experts - 1);
  return number > 0 ? min64(static_cast<int32_t>(number < last ? number : last), experts - 1) : 0;
}

}  // namespace lockstep::math
