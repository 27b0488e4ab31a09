#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The gradient of a GetRows's table: y[r] = the sum of gradient[t] over the tokens whose index is
/// r, in their order. Whoever supplies the indices checks their range.
struct GetRowsBack {
  static constexpr std::string_view kName = "get_rows_back";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  int64_t rows = 1;  ///< Of the table.

  static constexpr void fields(auto& list) { list.required("rows", &GetRowsBack::rows); }

  TensorType infer(const TensorType& gradient, const TensorType& indices) const {
    expect_activations("gradient", gradient);
    expect_rank("gradient", gradient, 2);
    expect_type("indices", indices, {DType::kI32, {gradient.shape[0]}});
    if (rows < 1 || rows > int64_t{1} << 31) {
      refuse("rows must be between 1 and 2^31, but is {}", rows);
    }
    return {DType::kF32, {rows, gradient.shape.width()}};
  }
};

}  // namespace lockstep
