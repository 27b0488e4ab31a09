#pragma once

#include <string_view>

#include "engine/base/error.h"
#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// Chooses the experts with the largest of a token's scores [tokens, experts]. Of equal scores the
/// lower number wins, and NaN loses to everything. The result is the token's routes [2, chosen]:
/// the experts' numbers in ascending order, and then their weights, which are their scores. A
/// second operand, if there is one, gives the weights in place of the scores.
struct Route {
  static constexpr std::string_view kName = "route";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  /// Their numbers travel as F32, like every value between two nodes.
  static constexpr int64_t kMaxExperts = 1 << 16;
  static constexpr int64_t kMaxGroups = 32;

  int64_t chosen = 2;
  bool normalise = true;  ///< Whether the weights are divided by their sum.

  /// Consecutive experts form `groups`, and only those of the best `chosen_groups` can be chosen. A
  /// group's score is the sum of its `group_top` best, which is 1 or 2.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  int64_t group_top = 2;

  static constexpr void fields(auto& list) {
    list.required("chosen", &Route::chosen);
    list.required("normalise", &Route::normalise);
    list.optional("groups", &Route::groups);
    list.optional("chosen_groups", &Route::chosen_groups);
    list.optional("group_top", &Route::group_top);
  }

  TensorType infer(const TensorType& scores) const {
    expect_activations("scores", scores);
    expect_rank("scores", scores, 2);
    if (chosen < 1 || chosen > scores.shape[1] || scores.shape[1] > kMaxExperts) {
      refuse("cannot choose {} of {} experts", chosen, scores.shape[1]);
    }
    if (groups < 1 || groups > kMaxGroups || scores.shape[1] % groups != 0) {
      refuse("{} experts cannot form {} groups (the limit is {})", scores.shape[1], groups,
             kMaxGroups);
    }
    const int64_t size = scores.shape[1] / groups;
    if (chosen_groups < 1 || chosen_groups > groups || chosen > chosen_groups * size) {
      refuse("cannot choose {} experts from {} of {} groups of {}", chosen, chosen_groups, groups,
             size);
    }
    if (group_top < 1 || group_top > 2 || (groups > 1 && group_top > size)) {
      refuse("a group of {} cannot be scored by its best {}", size, group_top);
    }
    return {DType::kF32, {scores.shape[0], 2, chosen}};
  }

  TensorType infer(const TensorType& scores, const TensorType& weights) const {
    expect_type("weights", weights, scores);
    return infer(scores);
  }
};

}  // namespace lockstep
