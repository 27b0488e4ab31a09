// The kernels of `blas`.
#pragma once

#include "engine/backends/blas/library.h"
#include "engine/backends/cpu/routines.h"
#include "engine/backends/library_calls.h"

namespace lockstep::blas {

struct Context {
  const Library* library;
  int threads;
  const cpu::Routines* routines;  ///< For the steps around the matmuls. Null: scalar code.
};

/// Rows [first, first + count) of a view; of one head, if it has heads.
inline Matrix rows_of(const TensorView& view, int64_t first, int64_t count, int64_t head = 0) {
  return {&view.at<float>(first, head), count, view.shape.width(),
          view.strides[0] / int64_t{sizeof(float)}};
}

/// c = a b, or a b^T.
inline void multiply(const Context& context, const KernelCall& call, const Purpose& purpose,
                     const Matrix& a, const Matrix& b, bool transpose_b, const Matrix& c) {
  const auto view = [](const Matrix& matrix) {
    TensorView result =
        TensorView::contiguous({DType::kF32, {1, matrix.rows, matrix.columns}}, matrix.data);
    result.strides[1] = bytes_of(DType::kF32, matrix.stride);
    return result;
  };
  observed(
      call, purpose,
      [&] { return LibraryGemm{Routine::kCblasSgemm, {}, view(a), view(b), view(c), transpose_b}; },
      [&] { context.library->multiply(a, false, b, transpose_b, c); });
}

/// Of `rows` rows of a weight as F32; zero if it is that already. Rows are dequantised 16 at a
/// time, padding included.
int64_t dequantised_bytes(const TensorView& weight, int64_t rows);
/// Rows [first, first + count) of a packed weight.
void dequantise(const Context& context, const KernelCall& call, const TensorView& weight,
                int64_t first, int64_t count, float* values);

Kernel matmul_kernel(const Context& context);
Kernel out_prod_kernel(const Context& context);
Kernel attention_kernel(const Context& context);

}  // namespace lockstep::blas
