// What the bounded backends share: how they cut a weight matrix, and what a library can be given.
#pragma once

#include <limits>

#include "engine/base/portable.h"
#include "engine/tensor/view.h"

namespace lockstep {

/// The rows of one call, about `values` weights. They depend on the weight's shape alone, so any
/// drift with the batch size is the library's own.
inline int64_t library_panel_rows(const Shape& weight, int64_t values) {
  constexpr int64_t kMultiple = 256;
  return smaller(weight[0], round_up(ceil_div(values, weight.width()), kMultiple));
}

/// Whether a library can take the rows of this view as they lie.
inline bool is_library_matrix(const TensorView& view) {
  const int64_t stride = view.strides[0] / info(view.dtype).block_bytes;
  return view.has_dense_rows() && stride >= view.shape.width() &&
         stride <= std::numeric_limits<int>::max();
}

}  // namespace lockstep
