// Quantised blocks as GGUF stores them.
#pragma once

#include <cstdint>

#include "engine/tensor/half.h"

namespace lockstep {

/// Values in a block of weights, and in a block of quantised activations.
inline constexpr int64_t kBlockSize = 32;

/// Q8_0: value i is `scale * quants[i]`. A file may hold -128.
struct BlockQ8 {
  Half scale;
  int8_t quants[kBlockSize];

  LOCKSTEP_INLINE int32_t integer(int64_t i) const { return quants[i]; }
};

/// Q4_0: byte j holds value j in its low half and value j + 16 in its high half, each plus 8.
struct BlockQ4 {
  Half scale;
  uint8_t quants[kBlockSize / 2];

  LOCKSTEP_INLINE int32_t integer(int64_t i) const {
    return (i < kBlockSize / 2 ? quants[i] & 0x0F : quants[i - kBlockSize / 2] >> 4) - 8;
  }
};

static_assert(sizeof(BlockQ8) == 34 && sizeof(BlockQ4) == 18);

/// Quantise 32 weights to the bytes that other GGUF writers give. A block whose scale has no finite
/// reciprocal becomes zeros; one that is not finite gets a NaN scale.
void quantise(const float* values, BlockQ8& block);
void quantise(const float* values, BlockQ4& block);

}  // namespace lockstep
