// The oracle's own reading of GGUF's quantised blocks.
#pragma once

#include <cstddef>

#include "reference/oracle/array.h"

namespace lockstep::oracle {

/// Of a quantised type.
Array decode_blocks(const TensorType& type, const std::byte* blocks);

/// The largest integer that a product multiplies by a block's scale, for one weight.
double largest_integer(DType dtype);

/// The value of every F16, by its bits.
const std::vector<double>& all_halves();

}  // namespace lockstep::oracle
