// Single values of a matrix of any type, as F32.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/panels.h"

namespace lockstep::cuda {

/// `Stored` is an element type, or a quantised block.
template <typename Stored>
__device__ __forceinline__ float matrix_value(const View& matrix, int64_t row, int64_t column) {
  if constexpr (std::is_same_v<Stored, BlockQ16>) {
    return BlockQ16::weight(PanelRow<Stored, SlicedLayout>(matrix.data, matrix.width, row, column),
                            static_cast<int>(column % BlockQ16::kValues));
  } else if constexpr (requires { Stored::kGroups; }) {
    const PanelRow<Stored, PanelLayout> block(matrix.data, matrix.width, row, column);
    const auto index = static_cast<int>(column % kBlockSize);
    return level_weight<Stored>(Stored::factors(block, block.group), index / kPieceBytes,
                                static_cast<float>(level_at<Stored>(block, block.group, index)));
  } else {
    return widen(matrix.at<const Stored>(row, column));
  }
}

/// Calls `action(Tag<Element>{})` for a float type.
template <typename Action>
void with_float_type(DType dtype, const Action& action) {
  switch (dtype) {
    case DType::kF16:
      return action(Tag<Half>{});
    case DType::kBf16:
      return action(Tag<BFloat>{});
    default:
      LOCKSTEP_ASSERT(dtype == DType::kF32);
      return action(Tag<float>{});
  }
}

/// Calls `action(Tag<Stored>{})` for any type of matrix.
template <typename Action>
void with_matrix_type(DType dtype, const Action& action) {
  if (dtype == DType::kQ16) {
    action(Tag<BlockQ16>{});
  } else {
    is_quantised(dtype) ? with_block_type(dtype, action) : with_float_type(dtype, action);
  }
}

}  // namespace lockstep::cuda
