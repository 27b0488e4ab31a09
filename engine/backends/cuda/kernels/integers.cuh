// The integers of a quantised product: activations as int8, and weights as signed bytes.
#pragma once

#include "engine/backends/cuda/kernels/products.cuh"
#include "engine/backends/cuda/panels.h"
#include "engine/backends/group_step.h"
#include "engine/math/quantise.h"

namespace lockstep::cuda {

inline constexpr int kChunkBlocks = kChunk / kBlockSize;
inline constexpr int kLanesPerBlock = 4;
inline constexpr int kValuesPerLane = kBlockSize / kLanesPerBlock;

/// A quarter of a block of activations.
struct QuantisedQuarter {
  uint2 quants;
  float factors[3];  ///< The scale, and in a block's first lane GroupOperand's sums.
};

/// A warp quantises a chunk, each lane eight values from `first` on. All lanes must call this; one
/// that is not `inside` the row reads nothing and gets zeros.
template <int Offsets>
__device__ __forceinline__ QuantisedQuarter quantise_quarter(Line<const float> x, int64_t first,
                                                             bool inside) {
  float values[kValuesPerLane];
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kValuesPerLane; ++i) {
    values[i] = inside ? x[first + i] : 0;
    largest = max(largest, math::magnitude_bits(values[i]));
  }
  for (int distance = 1; distance < kLanesPerBlock; distance *= 2) {
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  const float scale = math::activation_scale(largest);
  uint32_t words[2] = {};
  if (scale > 0) {
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      const auto level = static_cast<int32_t>(math::activation_level(values[i], scale));
      words[i / 4] |= (static_cast<uint32_t>(level) & 0xFFU) << (8 * (i % 4));
    }
  }
  QuantisedQuarter quarter{{words[0], words[1]}, {scale}};
  if constexpr (Offsets > 0) {
    constexpr int kOnes = 0x01010101;
    int sum =
        __dp4a(static_cast<int>(words[0]), kOnes, __dp4a(static_cast<int>(words[1]), kOnes, 0));
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    const int other_half = __shfl_xor_sync(kAllLanes, sum, 2);
    quarter.factors[1] = scale * static_cast<float>(Offsets == 1 ? sum + other_half : sum);
    quarter.factors[2] = scale * static_cast<float>(other_half);
  }
  return quarter;
}

/// Centred levels are moved to the top of their bytes, where flipping a bit makes them signed.
template <typename Block>
inline constexpr int kLevelShift = Block::kOffsets == 0 ? 8 - kLevelBits<Block> : 0;

/// Four integers, times 2^kLevelShift, as signed bytes.
template <typename Block, typename Reader>
__device__ __forceinline__ auto signed_weights(const Reader& block, int group, int half, int word) {
  return (group_levels<Block>(block, group, half, word)
          << kLevelShift<Block>)^(Block::kOffsets == 0 ? 0x80808080U : 0U);
}

/// An integer dot product starts from the bits of this float, whose last place is worth
/// 2^-kLevelShift. Subtracting the float then converts and rescales in one exact step.
template <typename Block>
inline constexpr float kDotOrigin = math::kRoundingShift / (1 << kLevelShift<Block>);

template <typename Block>
__device__ __forceinline__ int32_t dot_start() {
  return __float_as_int(kDotOrigin<Block>);
}

template <typename Block>
__device__ __forceinline__ float dot_value(int32_t dot) {
  return __int_as_float(dot) - kDotOrigin<Block>;
}

}  // namespace lockstep::cuda
