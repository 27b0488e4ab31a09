// How the CPU stores weight matrices: in panels of 16 rows, so that one SIMD lane owns one row.
// The layout is the same for every instruction set. F32 matrices stay row-major, for BLAS to read.
//
//   F16, BF16   panel[k][lane]
//   quantised   one Panel<Block> for each block of columns
//
// The last panel of a matrix, or of each expert's, is padded with zeros.
#pragma once

#include <cstdint>
#include <type_traits>

#include "engine/backends/block_panel.h"
#include "engine/math/quantise.h"

namespace lockstep::cpu {

inline constexpr int64_t kLanes = 16;

/// Bytes that an integer dot product instruction sums in each lane.
inline constexpr int64_t kQuad = 4;

/// The rows' bytes are interleaved four at a time.
struct PanelLayout {
  static constexpr int kRows = kLanes;
  static constexpr int kUnitWords = 1;

  static LOCKSTEP_INLINE int slot(int row) { return row; }
};

template <typename Block>
using Panel = BlockPanel<Block, PanelLayout>;

/// 32 activations of one token, as int8.
template <typename Block>
struct ActivationBlock {
  int8_t quants[kBlockSize];
  float scale;
  /// The sum of the quants in each part of the group. With offsets it is times the scale; without,
  /// times minus kZeroLevel, which turns a dot product with levels into one with integers.
  std::conditional_t<Block::kOffsets != 0, float, int32_t> sums[kGroupParts<Block>];
};

inline constexpr int kSlicedChunk = BlockQ16::kChunkBlocks * BlockQ16::kValues;
inline constexpr int kSliceQuads = BlockQ16::kValues / kQuad;

/// A chunk of one token's activations for Q16, for instructions that multiply bytes.
struct alignas(64) ByteSlices {
  LOCKSTEP_INLINE void put(const int32_t* levels, int count) {
    int32_t sum = 0;
    for (int i = 0; i < count; ++i) {
      high[i] = static_cast<int8_t>(math::high_slice(levels[i]));
      low[i] = static_cast<int8_t>(levels[i]);
      sum += levels[i] + high[i];
    }
    correction = -128 * sum;
  }

  int8_t high[kSlicedChunk];
  int8_t low[kSlicedChunk];
  float scale;
  int32_t correction;  ///< For weights whose slices were made unsigned by adding 128.
};

/// The same for instructions that multiply pairs of 16-bit integers. Of each four values, the first
/// and third are a pair, and then the second and fourth.
struct PairSlices {
  LOCKSTEP_INLINE void put(const int32_t* levels, int count) {
    for (int i = 0; i < count; i += kQuad) {
      for (int j = 0; j < kQuad; ++j) {
        const int32_t level = levels[i + j % 2 * 2 + j / 2];
        whole[i + j] = static_cast<int16_t>(level);
        high[i + j] = static_cast<int16_t>(math::high_slice(level));
      }
    }
  }

  int16_t whole[kSlicedChunk];
  int16_t high[kSlicedChunk];
  float scale;
};

}  // namespace lockstep::cpu
