// The arithmetic of the backward ops, one rounding for each operation written.
#pragma once

#include "engine/math/exp.h"
#include "engine/math/norm.h"

namespace lockstep::math {

/// gradient * s (1 + x (1 - s)), where s is the logistic function of x. Both s and 1 - s come from
/// e^-|x|, so neither cancels.
template <typename T>
LOCKSTEP_INLINE T silu_gradient(T gradient, T x) {
  const T power = exp(minimum(x, x * T(-1.0F)));
  const T large = T(1.0F) / (T(1.0F) + power);
  const T small = power * large;
  const auto negative = x < T(0.0F);
  const T slope = select(negative, small, large) * fma(x, select(negative, large, small), T(1.0F));
  return gradient * slope;
}

/// `dot` is the row's sum of gradient * y.
template <typename T>
LOCKSTEP_INLINE T softmax_gradient(T gradient, T y, float dot, float scale) {
  return (gradient - T(dot)) * y * T(scale);
}

/// An RMS norm's gradient along one row.
class NormGradient {
 public:
  /// From the row's sums of x^2 and of gradient * x.
  LOCKSTEP_INLINE NormGradient(float squares, float dot, int64_t width, float epsilon)
      : factor_(norm_factor(squares, width, epsilon)),
        pull_(-(dot * factor_ * factor_ / static_cast<float>(width))) {}

  template <typename T>
  LOCKSTEP_INLINE T operator()(T gradient, T x) const {
    return fma(x, T(pull_), gradient) * T(factor_);
  }

 private:
  float factor_;
  float pull_;
};

}  // namespace lockstep::math
