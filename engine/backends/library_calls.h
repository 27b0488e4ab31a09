// What the bounded backends share: how they cut a weight matrix, and what a library can be given.
#pragma once

#include <limits>

#include "engine/base/portable.h"
#include "engine/runtime/kernel.h"
#include "engine/runtime/library_gemm.h"
#include "engine/tensor/view.h"

namespace lockstep {

/// The rows of one call, about `values` weights. They depend on the weight's shape alone, so any
/// drift with the batch size is the library's own.
inline int64_t library_panel_rows(const Shape& weight, int64_t values) {
  constexpr int64_t kMultiple = 256;
  return min64(weight[0], round_up(ceil_div(values, weight.width()), kMultiple));
}

/// What a matmul is for; see LibraryGemm.
struct Purpose {
  std::string_view stage;
  int64_t first_token = 0;
  int64_t first_column = 0;
  int64_t first_head = 0;
  int64_t head_step = 1;
};

/// Calls `multiply`. Only if the call has an observer is the matmul described, and shown to it.
template <typename Describe, typename Multiply>
void observed(const KernelCall& call, const Purpose& purpose, const Describe& describe,
              const Multiply& multiply) {
  if (call.gemm_observer == nullptr) {
    multiply();
    return;
  }
  LibraryGemm gemm = describe();
  gemm.stage = purpose.stage;
  gemm.first_token = purpose.first_token;
  gemm.first_column = call.first_column + purpose.first_column;
  gemm.first_head = purpose.first_head;
  gemm.head_step = purpose.head_step;
  call.gemm_observer->before(gemm, *call.stream);
  multiply();
  call.gemm_observer->after(gemm, *call.stream);
}

/// Whether a library can take the rows along one axis of this view as they lie.
inline bool is_library_matrix(const TensorView& view, int axis = 0) {
  const int64_t stride = view.strides[axis] / info(view.dtype).block_bytes;
  return view.has_dense_rows() && stride >= view.shape.width() &&
         stride <= std::numeric_limits<int>::max();
}

/// The same for the matrices in its last two axes.
inline bool holds_library_matrices(const TensorView& view) {
  return is_library_matrix(view, view.shape.rank() - 2);
}

}  // namespace lockstep
