// The activations of a product as int8, laid out in its scratch for the tensor cores.
#pragma once

#include "engine/backends/cuda/kernels/products.cuh"

namespace lockstep::cuda {

/// Room for any tile of tokens that a kernel has.
int64_t activation_panel_bytes(const TensorView& weight, int64_t places);

/// Fills the scratch with an ActivationPanel for each group of each 32 places. Those that only fill
/// a tile, a multiple of eight, become zeros.
void fill_activation_panels(const KernelCall& call, const Lineup& lineup, const Outlet& outlet,
                            int64_t tile);

}  // namespace lockstep::cuda
