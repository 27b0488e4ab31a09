#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// Which two values of a head form pair i. GGUF's llama is adjacent; Hugging Face's is half-split.
enum class RopeStyle : uint8_t {
  kAdjacent,   ///< 2i and 2i + 1.
  kHalfSplit,  ///< i and i + pairs.
};

/// Rotates the pairs of each head of x [tokens, heads, head_dim] by the angles of a RopeTable.
/// Values beyond the pairs are copied.
struct Rope {
  static constexpr std::string_view kName = "rope";
  static constexpr Aliasing kAliasing = Aliasing::kAllowed;
  static constexpr float kDirection = 1;  ///< The sines' sign.
  RopeStyle style = RopeStyle::kAdjacent;

  static constexpr void fields(auto& list) { list.required("style", &Rope::style); }

  TensorType infer(const TensorType& x, const TensorType& table) const {
    expect_activations("x", x);
    expect_rank("x", x, 3);
    expect_type("table", table, {DType::kF32, {x.shape[0], 2, table.shape.width()}});
    if (2 * table.shape.width() > x.shape.width()) {
      refuse("{} pairs do not fit in heads of {}", table.shape.width(), x.shape.width());
    }
    return x;
  }
};

}  // namespace lockstep
