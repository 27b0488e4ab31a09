// Floats to quantised blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/dtype.h"

namespace lockstep {

/// Quantises `count` weights, a whole number of blocks. Q8_0, Q4_0, Q4_1, Q5_0, Q5_1 and MXFP4 get
/// the bytes that other GGUF writers give. The other formats take each group's range or RMS as it
/// is, where llama-quantize searches for a better step. A block that is not finite gets a NaN
/// scale, or in MXFP4 infinite weights.
void quantise_blocks(DType dtype, const float* values, int64_t count, std::byte* destination);

}  // namespace lockstep
