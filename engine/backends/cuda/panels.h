// How the GPU stores quantised matrices: one Panel for each block of 32 rows, the panels of
// those rows one after another. A warp reads 16 bytes a lane in one piece, which suits dp4a with a
// lane for each row and ldmatrix alike. The last rows are padded with zeros. Float matrices stay
// row-major, for cuBLAS to read.
#pragma once

#include <cstdint>

#include "engine/backends/block_panel.h"

namespace lockstep::cuda {

inline constexpr int kPanelRows = 32;

struct PanelLayout {
  static constexpr int kRows = kPanelRows;
  static constexpr int kUnitWords = kPieceBytes / 4;

  /// A tensor core gives one thread rows r, r + 8, r + 16 and r + 24, so their scales lie together.
  static LOCKSTEP_INLINE int slot(int row) { return row % 8 * 4 + row / 8; }
};

template <typename Block>
using Panel = BlockPanel<Block, PanelLayout>;

/// 32 activations of each of 32 tokens, as int8, for weights with this many offsets.
template <int Offsets>
struct alignas(kPieceBytes) ActivationPanel {
  int8_t quants[2][kPanelRows][kPieceBytes];
  float factors[1 + Offsets][kPanelRows];  ///< The scales, and then GroupOperand's sums.

  /// A tensor core gives one thread tokens 2t and 2t + 1 of each eight, so their scales lie
  /// together.
  static LOCKSTEP_INLINE int slot(int token) {
    return token % 8 / 2 * 8 + token / 8 * 2 + token % 2;
  }
};

/// Q16 has panels of eight rows, whose pieces are the tiles that tensor cores read.
struct SlicedLayout {
  static constexpr int kRows = 8;
  static constexpr int kUnitWords = PanelLayout::kUnitWords;

  static LOCKSTEP_INLINE int slot(int row) { return row; }
};

using SlicedPanel = BlockPanel<BlockQ16, SlicedLayout>;

/// One block of activations for Q16, of each of 64 tokens.
struct alignas(kPieceBytes) SlicedActivations {
  static constexpr int kTokens = 64;

  /// Each eight tokens lie as the rows of a SlicedPanel do.
  int8_t quants[kTokens / 8][2 * BlockQ16::kSlicePieces][8][kPieceBytes];
  float scales[kTokens];  ///< Of the chunk.
};

}  // namespace lockstep::cuda
