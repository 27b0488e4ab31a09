#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The sums that undo a broadcast. Along each axis, consecutive indices are added in equal groups,
/// as the query heads of one KV head are. A row is kept or summed whole.
struct BroadcastBack {
  static constexpr std::string_view kName = "broadcast_back";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  static constexpr int64_t kKept = 0;
  Shape extents;  ///< Of the output, or kKept for the gradient's own.

  static constexpr void fields(auto& list) { list.required("extents", &BroadcastBack::extents); }

  TensorType infer(const TensorType& gradient) const {
    expect_activations("gradient", gradient);
    expect_rank("gradient", gradient, extents.rank());
    TensorType sums = gradient;
    for (int axis = 0; axis < extents.rank(); ++axis) {
      const int64_t from = gradient.shape[axis];
      const int64_t to = sums.shape[axis] = extents[axis] == kKept ? from : extents[axis];
      const bool in_groups = axis + 1 < extents.rank() && from > 0 && to > 0 && from % to == 0;
      if (to != from && to != 1 && !in_groups) {
        refuse("axis {} of {} cannot be summed to {}", axis, gradient.to_string(), to);
      }
    }
    return sums;
  }
};

}  // namespace lockstep
