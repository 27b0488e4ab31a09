// The integers of a quantised matmul: activations as int8, and weights as signed bytes.
#pragma once

#include "engine/backends/cuda/kernels/matmul.cuh"
#include "engine/backends/cuda/panels.h"
#include "engine/backends/group_step.h"
#include "engine/math/level_divider.h"

namespace lockstep::cuda {

inline constexpr int kChunkBlocks = kChunk / kBlockSize;
inline constexpr int kLanesPerBlock = 4;
inline constexpr int kValuesPerLane = kBlockSize / kLanesPerBlock;

/// A quarter of a block of activations.
struct QuantisedQuarter {
  uint2 quants;
  float factors[3];  ///< The scale, and in a block's first lane GroupOperand's sums.
};

__device__ __forceinline__ void load_quarter(Line<const float> x, int64_t first,
                                             float (&values)[kValuesPerLane]) {
  if (x.is_packed()) {
    const Pack<float, 4> packs[2] = {x.pack(first), x.pack(first + 4)};
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      values[i] = packs[i / 4].values[i % 4];
    }
  } else {
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      values[i] = x[first + i];
    }
  }
}

/// Gives the largest magnitude_bits() among the values of `Lanes` neighbouring lanes.
template <int Lanes>
__device__ __forceinline__ uint32_t load_with_largest(Line<const float> x, int64_t first,
                                                      bool inside,
                                                      float (&values)[kValuesPerLane]) {
  if (inside) {
    load_quarter(x, first, values);
  }
  uint32_t largest = 0;
  for (const float value : values) {
    largest = max(largest, math::magnitude_bits(value));
  }
  for (int distance = 1; distance < Lanes; distance *= 2) {
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  return largest;
}

/// A warp quantises a chunk, each lane eight values from `first` on. All lanes must call this; one
/// that is not `inside` the row reads nothing and gets zeros.
template <int Offsets>
__device__ __forceinline__ QuantisedQuarter quantise_quarter(Line<const float> x, int64_t first,
                                                             bool inside) {
  float values[kValuesPerLane] = {};
  const float scale =
      math::activation_scale(load_with_largest<kLanesPerBlock>(x, first, inside, values));
  uint32_t words[2] = {};
  if (scale > 0) {
    const math::LevelDivider divider(scale);
    const auto pair_at = [&](int i) {
      return __byte_perm(divider.level_bits(values[i]), divider.level_bits(values[i + 1]), 0x40);
    };
    words[0] = __byte_perm(pair_at(0), pair_at(2), 0x5410);
    words[1] = __byte_perm(pair_at(4), pair_at(6), 0x5410);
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

/// Eight values of a chunk of activations for Q16.
struct SlicedValues {
  uint2 slices[2];  ///< High, and low.
  float scale;
};

/// As quantise_quarter().
__device__ __forceinline__ SlicedValues slice_values(Line<const float> x, int64_t first,
                                                     bool inside) {
  float values[kValuesPerLane] = {};
  SlicedValues sliced{.scale = math::activation_scale<math::kLargestInt16>(
                          load_with_largest<kWarp>(x, first, inside, values))};
  if (sliced.scale > 0) {
    const math::LevelDivider divider(sliced.scale);
    uint32_t pairs[kValuesPerLane / 2];  // Each level's low slice, and above it its high one.
#pragma unroll
    for (int i = 0; i < kValuesPerLane; i += 2) {
      pairs[i / 2] =
          __byte_perm(divider.level_bits<math::kLargestInt16>(values[i]) + 128,
                      divider.level_bits<math::kLargestInt16>(values[i + 1]) + 128, 0x5410);
    }
    sliced.slices[0] = {__byte_perm(pairs[0], pairs[1], 0x7531),
                        __byte_perm(pairs[2], pairs[3], 0x7531)};
    sliced.slices[1] = {__byte_perm(pairs[0], pairs[1], 0x6420) ^ 0x80808080U,
                        __byte_perm(pairs[2], pairs[3], 0x6420) ^ 0x80808080U};
  }
  return sliced;
}

/// Centred levels are moved to the top of their bytes, where flipping a bit makes them signed. A
/// table gives signed bytes at once.
template <typename Block>
inline constexpr int kLevelShift =
    Block::kOffsets == 0 && !Block::kTabled ? 8 - kLevelBits<Block> : 0;

__device__ __forceinline__ uint32_t signed_high_nibbles(uint32_t word) {
  return mask_and_flip(word, 0xF0F0F0F0U, 0x80808080U);
}

__device__ __forceinline__ Four<uint32_t> signed_high_nibbles(Four<uint32_t> words) {
  for (uint32_t& word : words.values) {
    word = signed_high_nibbles(word);
  }
  return words;
}

/// Four integers as signed bytes, times 2^kLevelShift if `Shifted`. Q4_0 has a shorter way to that.
template <typename Block, bool Shifted = true, typename Reader>
__device__ __forceinline__ auto signed_weights(const Reader& block, int group, int half, int word) {
  if constexpr (Block::kTabled) {
    return Reader::template table_lookup<ByteTable<Block, 0>>(
        low_bits<Block>(block, group, half, word));
  } else if constexpr (!Shifted && kLevelShift < Block >> 0) {
    auto levels = group_levels<Block>(block, group, half, word);
    for (uint32_t& four : levels.values) {
      four = (four + (0x80U - kZeroLevel<Block>)*0x01010101U) ^ 0x80808080U;
    }
    return levels;
  } else if constexpr (Block::kType == DType::kQ4_0) {
    return signed_high_nibbles(block.quants(0, word) << (4 - Block::low(group, half).shift));
  } else {
    return (group_levels<Block>(block, group, half, word)
            << kLevelShift<Block>)^(Block::kOffsets == 0 ? 0x80808080U : 0U);
  }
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
