// How the GPU stores quantised matrices: one Panel for each 32 rows and 32 columns, the panels of
// those rows one after another. A warp reads 16 bytes a lane in one piece, which suits dp4a with a
// lane for each row and ldmatrix alike. The last rows are padded with zeros. Float matrices stay
// row-major, for cuBLAS to read.
#pragma once

#include <cstdint>

#include "engine/tensor/blocks.h"

namespace lockstep::cuda {

inline constexpr int kPanelRows = 32;
inline constexpr int kPieceBytes = 16;

template <typename Block>
struct alignas(kPieceBytes) Panel {
  static constexpr int kPieces = sizeof(Block::quants) / kPieceBytes;
  uint8_t quants[kPieces][kPanelRows][kPieceBytes];
  Half scales[kPanelRows];

  /// A tensor core gives one thread rows r, r + 8, r + 16 and r + 24, so their scales lie together.
  static LOCKSTEP_INLINE int scale_slot(int row) { return row % 8 * 4 + row / 8; }
};

/// 32 activations of each of 32 tokens, as int8.
struct alignas(kPieceBytes) ActivationPanel {
  int8_t quants[2][kPanelRows][kPieceBytes];
  float scales[kPanelRows];

  /// A tensor core gives one thread tokens 2t and 2t + 1 of each eight, so their scales lie
  /// together.
  static LOCKSTEP_INLINE int scale_slot(int token) {
    return token % 8 / 2 * 8 + token / 8 * 2 + token % 2;
  }
};

}  // namespace lockstep::cuda
