#pragma once

#include <string_view>

#include "engine/base/error.h"
#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// Chooses the experts with the largest of a token's scores [tokens, experts]. Of equal scores the
/// lower number wins, and NaN loses to everything. The result is the token's routes [2, chosen]:
/// the experts' numbers in ascending order, and then their weights, which are their scores.
struct Route {
  static constexpr std::string_view kName = "route";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  /// Their numbers travel as F32, like every value between two nodes.
  static constexpr int64_t kMaxExperts = 1 << 16;

  int64_t chosen = 2;
  bool normalise = true;  ///< Whether the weights are divided by their sum.

  static constexpr void fields(auto& list) {
    list.required("chosen", &Route::chosen);
    list.required("normalise", &Route::normalise);
  }

  TensorType infer(const TensorType& scores) const {
    expect_activations("scores", scores);
    expect_rank("scores", scores, 2);
    if (chosen < 1 || chosen > scores.shape[1] || scores.shape[1] > kMaxExperts) {
      refuse("cannot choose {} of {} experts", chosen, scores.shape[1]);
    }
    return {DType::kF32, {scores.shape[0], 2, chosen}};
  }
};

}  // namespace lockstep
