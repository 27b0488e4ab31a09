// Floats to quantised blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/dtype.h"

namespace lockstep {

/// Quantises `count` weights, a whole number of blocks. Q8_0, Q4_0, Q4_1, Q5_0 and Q5_1 get the
/// bytes that other GGUF writers give. The other formats take each group's range as it is, where
/// llama-quantize searches for a better one. A block that is not finite gets a NaN scale.
void quantise_blocks(DType dtype, const float* values, int64_t count, std::byte* destination);

}  // namespace lockstep
