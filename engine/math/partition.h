// The arithmetic of cross entropy. Each chunk of a row of logits has a maximum of its own, so a row
// is read once, by any number of threads; the chunks' sums then make a row reduction.
#pragma once

#include "engine/math/exp.h"
#include "engine/math/log64.h"

namespace lockstep::math {

/// The sum of e^logit over some logits is sum * e^largest.
struct Partition {
  float largest;
  float sum;

  /// A lane's sum in the reduction over chunks, after it takes in this one.
  LOCKSTEP_INLINE float add_to(float lane, float row_largest) const {
    return fma(sum, softmax_weight(largest - row_largest), lane);
  }

  /// Of a whole row. It is rounded once.
  LOCKSTEP_INLINE float loss(float target_logit) const {
    return static_cast<float>(log64(sum) + (static_cast<double>(largest) - target_logit));
  }
};

/// The softmax of a whole row.
class Probabilities {
 public:
  LOCKSTEP_INLINE explicit Probabilities(Partition row)
      : largest_(row.largest), reciprocal_(1 / row.sum) {}

  template <typename T>
  LOCKSTEP_INLINE T operator()(T logit) const {
    return softmax_weight(logit - T(largest_)) * T(reciprocal_);
  }

 private:
  float largest_;
  float reciprocal_;
};

}  // namespace lockstep::math
