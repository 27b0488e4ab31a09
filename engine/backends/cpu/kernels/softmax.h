// The exact softmax of one row, which `blas` uses between attention's two matmuls.
#pragma once

#include "engine/tensor/view.h"

namespace lockstep::cpu {

/// `mask` may be null, and `y` may be `x`.
void softmax_row(Row<const float> x, const Row<const float>* mask, Row<float> y, float scale,
                 float slope = 1);

}  // namespace lockstep::cpu
