// The oracle's own reading of GGUF's quantised blocks, a weight at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/dtype.h"

namespace lockstep::oracle {

/// A weight is the sum of these.
struct StoredWeight {
  double scaled;
  double offset = 0;
};

/// Weight `index` of a run of blocks.
StoredWeight stored_weight(DType dtype, const std::byte* blocks, int64_t index);

/// Whether the format has offsets.
bool has_offsets(DType dtype);

/// The largest integer that a product multiplies by a block's scale, for one weight.
double largest_integer(DType dtype);

/// The value of the F16 at `bytes`.
double half_at(const std::byte* bytes);

}  // namespace lockstep::oracle
