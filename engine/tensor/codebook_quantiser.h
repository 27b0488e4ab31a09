// Floats to blocks that have a codebook.
#pragma once

#include <span>

#include "engine/tensor/codes.h"

namespace lockstep {

/// The codes of one block of finite values.
BlockCodes choose_codes(DType dtype, std::span<const float> values);

}  // namespace lockstep
