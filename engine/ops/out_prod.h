#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// A sum of outer products: y[i, j] = the sum over k of first[k, i] * second[k, j]. It makes both
/// gradients of a Matmul, and attention's products.
///
/// Up to two outer axes hold several matrices. Along each, consecutive ones of `first` share one of
/// `second`, as query heads share a KV head. A single `second` may be a weight of any float type.
struct OutProd {
  static constexpr std::string_view kName = "out_prod";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  // Whether an operand is given with k as its last axis.
  bool first_transposed = false;
  bool second_transposed = false;

  static constexpr void fields(auto& list) {
    list.required("first_transposed", &OutProd::first_transposed);
    list.required("second_transposed", &OutProd::second_transposed);
  }

  TensorType infer(const TensorType& first, const TensorType& second) const {
    expect_activations("first", first);
    const int last = first.shape.rank() - 1;
    expect_rank("second", second, last + 1);
    const bool is_half = second.dtype == DType::kF16 || second.dtype == DType::kBf16;
    if (!is_half || last > 1 || second_transposed) {
      expect_dtype("second", second, DType::kF32);
    }
    TensorType y = first;
    y.shape[last - 1] = first.shape[first_transposed ? last - 1 : last];
    y.shape[last] = second.shape[second_transposed ? last - 1 : last];
    bool fits = first.shape[first_transposed ? last : last - 1] ==
                second.shape[second_transposed ? last : last - 1];
    for (int axis = 0; axis < last - 1; ++axis) {
      const int64_t many = first.shape[axis];
      const int64_t few = second.shape[axis];
      fits = fits && (few == many || few == 1 || (few > 0 && many > 0 && many % few == 0));
    }
    if (!fits) {
      refuse("{} and {} do not fit together", first.to_string(), second.to_string());
    }
    return y;
  }
};

}  // namespace lockstep
