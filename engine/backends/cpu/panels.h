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

}  // namespace lockstep::cpu
