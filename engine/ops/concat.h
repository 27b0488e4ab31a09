#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// Each row of a, followed by that of b.
struct Concat {
  static constexpr std::string_view kName = "concat";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& a, const TensorType& b) const {
    expect_activations("a", a);
    expect_activations("b", b);
    TensorType joined = a;
    int64_t& width = joined.shape[a.shape.rank() - 1];
    width = b.shape.width();
    expect_type("b", b, joined);
    width += a.shape.width();
    return joined;
  }
};

}  // namespace lockstep
