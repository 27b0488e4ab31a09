#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// Each token's loss, as [tokens, 1]: -log softmax(logits[t])[targets[t]], and zero for a target of
/// kNoTarget. Whoever supplies the targets checks their range.
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  static constexpr int32_t kNoTarget = -1;

  TensorType infer(const TensorType& logits, const TensorType& targets) const {
    expect_activations("logits", logits);
    expect_rank("logits", logits, 2);
    expect_type("targets", targets, {DType::kI32, {logits.shape[0]}});
    return {DType::kF32, {logits.shape[0], 1}};
  }
};

}  // namespace lockstep
