// log(1 + e^x). Models take it of one value a head, so it can afford float64.
#pragma once

#include "engine/math/log64.h"

namespace lockstep::math {

/// Within one rounding to float32, and 2^-32 more. Where 1 + e would lose e's digits, the logarithm
/// is its series.
LOCKSTEP_INLINE float softplus(float x) {
  const double e = exp64(x < 0 ? x : -x);
  const double tail = e < 0x1p-18 ? e - e * e / 2 : log64(1 + e);
  return static_cast<float>(x < 0 ? tail : x + tail);
}

}  // namespace lockstep::math
