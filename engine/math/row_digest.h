// The digest of one row of floats: a wrapping sum of mixes, so any device can add them in any
// order.
#pragma once

#include <cstdint>
#include <span>

#include "engine/math/random.h"

namespace lockstep::math {

/// All NaNs are one value, since processors disagree on their bits. The two zeros stay apart.
LOCKSTEP_INLINE uint32_t canonical_bits(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  return (bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC00000U : bits;
}

LOCKSTEP_INLINE uint64_t digest_term(uint64_t index, float value) {
  return mix(((index + 1) << 32U) | canonical_bits(value));
}

inline uint64_t row_digest(std::span<const float> row) {
  uint64_t sum = 0;
  for (uint64_t index = 0; index < row.size(); ++index) {
    sum += digest_term(index, row[index]);
  }
  return sum;
}

}  // namespace lockstep::math
