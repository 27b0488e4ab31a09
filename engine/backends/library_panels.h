// How the bounded backends cut a weight matrix into library calls.
#pragma once

#include "engine/base/portable.h"
#include "engine/tensor/shape.h"

namespace lockstep {

/// The rows of one call, about `values` weights. They depend on the weight's shape alone, so any
/// drift with the batch size is the library's own.
inline int64_t library_panel_rows(const Shape& weight, int64_t values) {
  constexpr int64_t kMultiple = 256;
  return smaller(weight[0], round_up(ceil_div(values, weight.width()), kMultiple));
}

}  // namespace lockstep
