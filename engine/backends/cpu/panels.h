// How the CPU stores weight matrices: in panels of 16 rows, so that one SIMD lane owns one row.
// The layout is the same for every instruction set. F32 matrices stay row-major, for BLAS to read.
//
//   F16, BF16   panel[k][lane]
//   quantised   one Panel<Block> for each 32 columns
//
// The last panel is padded with zeros.
#pragma once

#include <cstdint>

#include "engine/tensor/blocks.h"

namespace lockstep::cpu {

inline constexpr int64_t kLanes = 16;

/// Bytes that an integer dot product instruction sums in each lane.
inline constexpr int64_t kQuad = 4;

/// One block from each of 16 rows, their bytes interleaved four at a time.
template <typename Block>
struct Panel {
  static constexpr int64_t kGroups = sizeof(Block::quants) / kQuad;
  uint8_t quants[kGroups][kLanes][kQuad];
  Half scales[kLanes];
};

/// 32 activations of one token, as int8.
struct ActivationBlock {
  int8_t quants[kBlockSize];
  float scale;
  int32_t sum;  ///< Of the quants: it undoes the offset of unsigned weights.
};

}  // namespace lockstep::cpu
