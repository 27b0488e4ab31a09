// The dequant-cache of a kernel that runs a matmul for each expert. The experts' copies lie one
// after another.
#pragma once

#include "engine/backends/expert_call.h"

namespace lockstep {

/// Null if `kernel_call`, whose operands `call` names, has no copies.
inline std::byte* dequantised_expert(const Kernel& matmul, const KernelCall& kernel_call,
                                     const ExpertCall& call, int64_t expert) {
  return kernel_call.dequantised == nullptr || !matmul.dequantiser
             ? nullptr
             : kernel_call.dequantised + expert * matmul.dequantiser->bytes(call.matrix(expert));
}

inline std::optional<Dequantiser> expert_dequantiser(const Kernel& matmul, int64_t panel_rows) {
  if (!matmul.dequantiser) {
    return std::nullopt;
  }
  const auto bytes = [of_matrix = matmul.dequantiser->bytes](const TensorView& weights) {
    TensorView matrix = weights;
    matrix.shape = {weights.shape[1], weights.shape[2]};
    matrix.strides = {weights.strides[1], weights.strides[2]};
    return weights.shape[0] * of_matrix(matrix);
  };
  const auto fill = [matmul, panel_rows,
                     fill_matrix = matmul.dequantiser->fill](const KernelCall& kernel_call) {
    const ExpertCall call(kernel_call, panel_rows);
    for (int64_t expert = 0; expert < call.experts(); ++expert) {
      KernelCall matmul_call = call.matmul_call(kernel_call, expert, 1, nullptr, nullptr);
      matmul_call.dequantised = dequantised_expert(matmul, kernel_call, call, expert);
      fill_matrix(matmul_call);
    }
  };
  return Dequantiser{matmul.dequantiser->form, bytes, fill};
}

}  // namespace lockstep
