// The kernels of `cublas`. `precision` is the downcast of both operands of a GEMM.
#pragma once

#include "engine/backends/cublas/library.h"
#include "engine/backends/library_calls.h"

namespace lockstep::cublas {

Kernel matmul_kernel(Downcast precision);
Kernel expert_matmul_kernel(Downcast precision);
Kernel attention_kernel(Downcast precision);
Kernel out_prod_kernel(Downcast precision);

/// The type in which the library is given operands of this precision.
inline DType operand_type(Downcast precision) {
  if (precision == Downcast::kF16) {
    return DType::kF16;
  }
  return precision == Downcast::kBf16 ? DType::kBf16 : DType::kF32;
}

}  // namespace lockstep::cublas
