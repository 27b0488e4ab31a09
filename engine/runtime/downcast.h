// How a kernel reduces the precision of its inputs before it computes. The oracle applies a
// declared downcast too. An undeclared one is a bug.
#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

enum class Downcast : uint8_t {
  kNone,
  kInt8Activations,  ///< Blocks of 32 with an F32 scale.
  // Both operands of every matmul, to nearest even. Tensor cores may then sum them, which
  // truncate.
  kTf32,
  kF16,
  kBf16,
};

/// "f32", "tf32", "f16" or "bf16", in either case.
Downcast parse_precision(std::string_view name);

}  // namespace lockstep
