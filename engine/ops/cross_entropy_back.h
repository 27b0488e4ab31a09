#pragma once

#include <string_view>

#include "engine/ops/cross_entropy.h"

namespace lockstep {

/// The gradient of a CrossEntropy's logits, from that of each token's loss: gradient[t] *
/// (softmax(logits[t]) - 1 at the target). A token with no target gets zeros.
struct CrossEntropyBack {
  static constexpr std::string_view kName = "cross_entropy_back";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  static constexpr size_t kAliasedInput = 1;

  TensorType infer(const TensorType& gradient, const TensorType& logits,
                   const TensorType& targets) const {
    expect_type("gradient", gradient, CrossEntropy{}.infer(logits, targets));
    return logits;
  }
};

}  // namespace lockstep
