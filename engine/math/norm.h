// The step that the two norms share.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep::math {

/// The factor that brings a row with this sum of squares to a mean square of one.
LOCKSTEP_INLINE float norm_factor(float squares, int64_t width, float epsilon) {
  return 1 / __builtin_sqrtf(squares / static_cast<float>(width) + epsilon);
}

}  // namespace lockstep::math
