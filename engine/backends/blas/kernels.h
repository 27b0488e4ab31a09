// The two kernels of `blas`.
#pragma once

#include "engine/backends/blas/library.h"
#include "engine/backends/cpu/routines.h"
#include "engine/backends/library_calls.h"

namespace lockstep::blas {

struct Context {
  const Library* library;
  int threads;
  const cpu::Routines* routines;  ///< For the steps around the products. Null: scalar code.
};

/// Rows [first, first + count) of a view; of one head, if it has heads.
inline Matrix rows_of(const TensorView& view, int64_t first, int64_t count, int64_t head = 0) {
  return {&view.at<float>(first, head), count, view.shape.width(),
          view.strides[0] / int64_t{sizeof(float)}};
}

Kernel matmul_kernel(const Context& context);
Kernel attention_kernel(const Context& context);

}  // namespace lockstep::blas
