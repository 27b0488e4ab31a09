// The kernels of `cublas`. `precision` is what they narrow both operands of a product to.
#pragma once

#include "engine/backends/cublas/library.h"
#include "engine/backends/library_calls.h"

namespace lockstep::cublas {

Kernel matmul_kernel(Narrowing precision);
Kernel expert_matmul_kernel(Narrowing precision);
Kernel attention_kernel(Narrowing precision);
Kernel out_prod_kernel(Narrowing precision);

/// The type in which the library is given operands of this precision.
inline DType operand_type(Narrowing precision) {
  if (precision == Narrowing::kF16) {
    return DType::kF16;
  }
  return precision == Narrowing::kBf16 ? DType::kBf16 : DType::kF32;
}

}  // namespace lockstep::cublas
