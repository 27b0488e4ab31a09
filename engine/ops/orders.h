// The constants of the exact orders, which docs/numerics.md states in full.
#pragma once

#include <cstdint>

namespace lockstep {

/// Raised whenever an exact order changes, and with it the bits.
inline constexpr int kNumericsVersion = 1;

/// Matmuls and row reductions sum chunks of this many values, then add the chunks in order.
inline constexpr int64_t kChunk = 256;

/// Within a chunk, a row reduction gives value i to lane i modulo this, then folds the upper half
/// of the lanes onto the lower until one is left.
inline constexpr int64_t kReductionLanes = 32;

/// In a step of the delta rule, row i of the state goes to the sum of lane i modulo this. The lanes
/// fold as a row reduction's do.
inline constexpr int kDeltaLanes = 8;

/// Attention folds blocks of this many positions, and a page of the KV cache holds one block.
inline constexpr int64_t kPageSize = 64;

}  // namespace lockstep
