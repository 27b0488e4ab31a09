// Single values of a matrix of any type, as F32.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/panels.h"

namespace lockstep::cuda {

/// `Stored` is an element type, or a quantised block.
template <typename Stored>
__device__ __forceinline__ float matrix_value(const View& matrix, int64_t row, int64_t column) {
  if constexpr (requires { Stored::quants; }) {
    const auto* panels = reinterpret_cast<const Panel<Stored>*>(matrix.data);
    const Panel<Stored>& panel =
        panels[row / kPanelRows * (matrix.width / kBlockSize) + column / kBlockSize];
    const auto lane = static_cast<int>(row % kPanelRows);
    const auto half = static_cast<int>(column % kBlockSize / kPieceBytes);
    const uint8_t byte = panel.quants[half % Panel<Stored>::kPieces][lane][column % kPieceBytes];
    const int integer =
        Panel<Stored>::kPieces == 2 ? static_cast<int8_t>(byte) : (byte >> (4 * half) & 0x0F) - 8;
    return widen(panel.scales[Panel<Stored>::scale_slot(lane)]) * static_cast<float>(integer);
  } else {
    return widen(matrix.at<const Stored>(row, column));
  }
}

template <typename Stored>
struct Tag {
  using Type = Stored;
};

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
  switch (dtype) {
    case DType::kQ8:
      return action(Tag<BlockQ8>{});
    case DType::kQ4:
      return action(Tag<BlockQ4>{});
    default:
      return with_float_type(dtype, action);
  }
}

inline bool has_float_weights(const KernelCall& call) {
  return !is_quantised(call.inputs[0].dtype);
}

}  // namespace lockstep::cuda
