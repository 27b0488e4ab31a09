#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// y[t] = table[indices[t]], as F32. Whoever supplies the indices checks their range.
struct GetRows {
  static constexpr std::string_view kName = "get_rows";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& table, const TensorType& indices) const {
    expect_matrix("table", table);
    expect_type("indices", indices, {DType::kI32, {indices.shape[0]}});
    return {DType::kF32, {indices.shape[0], table.shape.width()}};
  }
};

}  // namespace lockstep
