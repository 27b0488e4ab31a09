// cuBLAS, opened at run time.
#pragma once

#include <cstdint>

#include "engine/backends/library_calls.h"
#include "engine/runtime/backend.h"

namespace lockstep::cublas {

/// The first bytes of a call's scratch are the library's, so calls on different streams share none.
/// This is NVIDIA's advice for Hopper. It decides which algorithms cuBLAS may pick, and so its
/// bits.
inline constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

/// Row-major matrices in GPU memory: one, or several of one shape.
struct Matrix {
  void* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t stride;            ///< Elements from row to row.
  int64_t batch_stride = 0;  ///< Elements from matrix to matrix.
};

struct GemmArgs {
  Matrix a;
  Matrix b;
  bool transpose_b;
  Matrix c;  ///< F32, and summed in F32.
  int64_t batches = 1;
  Downcast precision = Downcast::kNone;  ///< The downcast that `a` and `b` have had.
  bool transpose_a = false;              ///< No observer is shown such a matmul.
};

/// Its version and workspace, and the GPU's facts. Throws Unavailable if either is missing.
const Facts& library_facts();

/// c = a b, with either transposed, on the call's stream. Extents and row strides must fit in an
/// int.
void multiply(const KernelCall& call, const Purpose& purpose, const GemmArgs& gemm);

}  // namespace lockstep::cublas
