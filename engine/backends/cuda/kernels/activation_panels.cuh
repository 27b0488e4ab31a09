// The activations of a matmul as int8, laid out in its scratch for the tensor cores.
#pragma once

#include "engine/backends/cuda/kernels/matmul.cuh"

namespace lockstep::cuda {

/// Room for any tile of tokens that a kernel has.
int64_t activation_panel_bytes(const TensorView& weight, int64_t slots);

/// Fills the scratch with an ActivationPanel for each group of each 32 slots, or for Q16 with
/// SlicedActivations. The slots that pad the last tile become zeros. `tile` is a multiple of eight.
void fill_activation_panels(const KernelCall& call, const TokenPermutation& permutation,
                            const Epilogue& epilogue, int64_t tile);

}  // namespace lockstep::cuda
