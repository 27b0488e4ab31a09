// How a kernel narrows its inputs before it computes. A declared narrowing is a step that the
// oracle takes too; any other is a bug.
#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

enum class Narrowing : uint8_t {
  kNone,
  kInt8Activations,  ///< Blocks of 32 with an F32 scale.
  // Both operands of every product, to nearest even. Tensor cores may then sum them, which
  // truncate.
  kTf32,
  kF16,
  kBf16,
};

/// "f32", "tf32", "f16" or "bf16", in either case.
Narrowing parse_precision(std::string_view name);

}  // namespace lockstep
