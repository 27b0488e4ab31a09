// Operands for the library, in the scratch.
#pragma once

#include "engine/backends/cublas/kernels.h"
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/tensor/half.h"

namespace lockstep::cublas {

/// We round to TF32 ourselves, so that the step is the declared one whichever kernel cuBLAS picks:
/// some round, some truncate, and for a single token it may keep all the bits.
__device__ __forceinline__ float round_to_tf32(float value) {
  return isnan(value) ? value
                      : bit_cast<float>(round_off_bits(bit_cast<uint32_t>(value), 13) << 13U);
}

struct Operand {
  Matrix matrix;
  Downcast precision;

  /// Counting rows through all the matrices of a batch.
  __device__ void store(int64_t row, int64_t column, float value) const {
    const int64_t at = row * matrix.stride + column;
    if (precision == Downcast::kF16) {
      static_cast<Half*>(matrix.data)[at] = narrow<Half>(value);
    } else if (precision == Downcast::kBf16) {
      static_cast<BFloat*>(matrix.data)[at] = narrow<BFloat>(value);
    } else {
      static_cast<float*>(matrix.data)[at] =
          precision == Downcast::kTf32 ? round_to_tf32(value) : value;
    }
  }
};

/// Hands out operands one after another. With null memory it only counts their bytes.
class OperandLayout {
 public:
  /// In a call's scratch they follow the library's workspace.
  explicit OperandLayout(std::byte* memory, int64_t start = kWorkspaceBytes)
      : memory_(memory), bytes_(start) {}

  /// Rows start at multiples of eight elements, which the tensor-core kernels prefer.
  Operand add(Downcast precision, int64_t batches, int64_t rows, int64_t columns) {
    const DType dtype = operand_type(precision);
    const int64_t stride = round_up(columns, 8);
    const Operand operand{{memory_ == nullptr ? nullptr : memory_ + bytes_, dtype, rows, columns,
                           stride, rows * stride},
                          precision};
    bytes_ += round_up(bytes_of(dtype, batches * rows * stride), kAlignment);
    return operand;
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_;
};

/// The rows of a view from `first` on, as they lie.
inline Matrix matrix_at(const TensorView& view, int64_t first, int64_t rows) {
  return {view.data + first * view.strides[0], view.dtype, rows, view.shape.width(),
          view.strides[0] / info(view.dtype).block_bytes};
}

}  // namespace lockstep::cublas
