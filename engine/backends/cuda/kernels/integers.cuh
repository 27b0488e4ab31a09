// The integers of a quantised product: activations as int8, and weights as signed bytes.
#pragma once

#include "engine/backends/cuda/kernels/products.cuh"
#include "engine/backends/cuda/panels.h"
#include "engine/math/quantise.h"

namespace lockstep::cuda {

inline constexpr int kChunkBlocks = kChunk / kBlockSize;
inline constexpr int kLanesPerBlock = 4;
inline constexpr int kValuesPerLane = kBlockSize / kLanesPerBlock;

/// A quarter of a block of activations.
struct QuantisedQuarter {
  uint2 quants;
  float scale;
};

/// A warp quantises a chunk, each lane eight values from `first` on. All lanes must call this; one
/// that is not `inside` the row reads nothing and gets zeros.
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
  return {{words[0], words[1]}, scale};
}

/// Four of a block's weights as signed bytes, from word w of each piece: weights 4w to 4w + 3 of
/// its first or second `half`. Q4_0's are left in the upper bits of their bytes, times
/// kWeightFactor.
template <int Pieces>
__device__ __forceinline__ uint32_t signed_weights(const uint32_t (&words)[Pieces], int half) {
  if constexpr (Pieces == 2) {
    return words[half];
  } else {
    return ((half == 0 ? words[0] << 4U : words[0]) & 0xF0F0F0F0U) ^ 0x80808080U;
  }
}

template <typename Block>
inline constexpr int kWeightFactor = Panel<Block>::kPieces == 2 ? 1 : 16;

/// An integer dot product starts from the bits of this float, whose last place is worth
/// 1 / kWeightFactor. Subtracting the float then converts and rescales in one exact step.
template <typename Block>
inline constexpr float kDotOrigin = math::kRoundingShift / kWeightFactor<Block>;

template <typename Block>
__device__ __forceinline__ int32_t dot_start() {
  return __float_as_int(kDotOrigin<Block>);
}

/// One block's step of the exact order.
template <typename Block>
__device__ __forceinline__ float add_block(int32_t dot, float weight_scale, float activation_scale,
                                           float sum) {
  return math::fused(__int_as_float(dot) - kDotOrigin<Block>, weight_scale * activation_scale, sum);
}

/// The part of a kernel's record that all quantised products share.
inline Kernel quantised_product_kernel(DType dtype, const char* method) {
  return {.name = "matmul_" + std::string(name_of(dtype)) + "_" + method,
          .accepts = [dtype](const KernelCall& call) { return call.inputs[0].dtype == dtype; },
          .narrowing = Narrowing::kInt8Activations};
}

}  // namespace lockstep::cuda
