// Moving rows into panels and out of them, in plain code.
#pragma once

#include <cstring>

#include "engine/backends/cpu/panels.h"
#include "engine/tensor/view.h"

namespace lockstep::cpu {

/// Bytes from one panel of a packed matrix to the next.
inline int64_t panel_bytes(const TensorView& matrix) {
  return kLanes * matrix.type().row_bytes();
}

/// Interleaves up to 16 rows of `type`'s width, in GGUF's layout, into one panel.
void pack_panel(const TensorType& type, const std::byte* rows, int64_t count, std::byte* panel);

/// A block of a packed matrix, as it was in the file.
template <typename Block>
Block block_at(const TensorView& matrix, int64_t row, int64_t index) {
  const std::byte* panels = matrix.data + row / kLanes * panel_bytes(matrix);
  const Panel<Block>& panel = reinterpret_cast<const Panel<Block>*>(panels)[index];
  Block block{panel.scales[row % kLanes], {}};
  for (int64_t group = 0; group < Panel<Block>::kGroups; ++group) {
    std::memcpy(&block.quants[group * kQuad], panel.quants[group][row % kLanes], kQuad);
  }
  return block;
}

/// Columns [first, first + count) of one row of any matrix, packed or strided, as F32. For a
/// quantised one they are whole blocks.
void decode_columns(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                    float* values);

}  // namespace lockstep::cpu
