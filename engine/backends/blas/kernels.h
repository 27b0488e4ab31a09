// The two kernels of `blas`.
#pragma once

#include <limits>

#include "engine/backends/blas/library.h"
#include "engine/backends/cpu/routines.h"

namespace lockstep::blas {

struct Context {
  const Library* library;
  int threads;
  const cpu::Routines* routines;  ///< For the steps around the products. Null: scalar code.
};

/// Whether the library can take the rows of this view as they lie.
inline bool is_library_matrix(const TensorView& view) {
  const int64_t stride = view.strides[0] / int64_t{sizeof(float)};
  return view.has_dense_rows() && stride >= view.shape.width() &&
         stride <= std::numeric_limits<int>::max();
}

/// Rows [first, first + count) of a view; of one head, if it has heads.
inline Matrix rows_of(const TensorView& view, int64_t first, int64_t count, int64_t head = 0) {
  return {&view.at<float>(first, head), count, view.shape.width(),
          view.strides[0] / int64_t{sizeof(float)}};
}

Kernel matmul_kernel(const Context& context);
Kernel attention_kernel(const Context& context);

}  // namespace lockstep::blas
