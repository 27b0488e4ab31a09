// The runs of nodes that one kernel may compute together. Such a kernel takes the same steps as the
// nodes would, so it saves memory traffic and launches, and never a rounding. Its call has the op
// of the first node, and the output of the last, which overlaps no input.
#pragma once

#include <string_view>

namespace lockstep::fused {

/// (x, scale, bias?): either norm, times a vector, and perhaps plus one.
inline constexpr std::string_view kScaledNorm = "norm+scale";

/// (weight, x, addend, addend?): a matmul, plus a bias, a residual, or both in turn.
inline constexpr std::string_view kMatmulAdd = "matmul+add";

/// (gate weight, x, up weight): silu(x gate^T) * (x up^T), for two weights of one type.
inline constexpr std::string_view kGatedMatmul = "matmul+gate";

/// (gate, up): silu(gate) * up.
inline constexpr std::string_view kGate = "silu+mul";

inline bool is_fused(std::string_view op) {
  return op.find('+') != std::string_view::npos;
}

}  // namespace lockstep::fused
