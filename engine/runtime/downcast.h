// How a kernel reduces the precision of its inputs before it computes. The oracle applies a
// declared downcast too. An undeclared one is a bug.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/tensor/dtype.h"

namespace lockstep {

enum class Downcast : uint8_t {
  kNone,
  kInt8Activations,   ///< Blocks of 32 with an F32 scale.
  kInt16Activations,  ///< Chunks of 256 in two slices, without the product of the low ones.
  // Both operands of every matmul, to nearest even. Tensor cores may then sum them, which
  // truncate.
  kTf32,
  kF16,
  kBf16,
};

/// That of an exact matmul with such weights.
Downcast downcast_for(DType weight_type);

/// "f32", "tf32", "f16" or "bf16", in either case.
Downcast parse_precision(std::string_view name);

}  // namespace lockstep
