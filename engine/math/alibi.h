// ALiBi's slopes (Press, Smith and Lewis, 2022), as llama.cpp's `max_bias` generalises them.
#pragma once

#include "engine/math/exp64.h"

namespace lockstep::math {

/// What each row of a softmax multiplies its mask by.
class AlibiSlopes {
 public:
  /// The heads are the second axis of three or four.
  template <typename Extents>
  AlibiSlopes(float max_bias, const Extents& shape)
      : max_bias_(max_bias),
        heads_(shape.rank() > 2 ? shape[1] : 1),
        head_rows_(shape.rank() > 3 ? shape[2] : 1) {
    while (2 * power_ <= heads_) {
      power_ *= 2;
    }
  }

  /// The first heads, a power of two of them, fall evenly to 2^-max_bias. The rest lie between.
  LOCKSTEP_INLINE float operator[](int64_t row) const {
    if (max_bias_ == 0) {
      return 1;
    }
    const int64_t head = row / head_rows_ % heads_;
    const int64_t halves = head < power_ ? 2 * (head + 1) : 2 * (head - power_) + 1;
    const double exponent =
        -max_bias_ * static_cast<double>(halves) / static_cast<double>(2 * power_);
    return static_cast<float>(exp64(exponent * (kLn2High64 + kLn2Low64)));
  }

 private:
  float max_bias_;
  int64_t heads_;
  int64_t head_rows_;
  int64_t power_ = 1;
};

}  // namespace lockstep::math
