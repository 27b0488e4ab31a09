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

/// The block of a packed matrix that holds one weight.
template <typename Block>
PanelRow<Block, PanelLayout> block_at(const TensorView& matrix, int64_t row, int64_t column) {
  return {matrix.data, matrix.shape.width(), row, column};
}

/// Columns [first, first + count) of one row of any matrix, packed or strided, as F32. For a
/// quantised one they are whole groups of 32.
void decode_columns(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                    float* values);

}  // namespace lockstep::cpu
