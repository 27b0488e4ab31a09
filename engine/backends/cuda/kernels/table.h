// The files of CUDA kernels. Every kernel takes any strides, and any sizes that fit in memory.
#pragma once

#include <vector>

#include "engine/backends/cuda/device.h"

namespace lockstep::cuda {

using Kernels = std::vector<Kernel>;

/// The most tokens for which each assignment to an expert is multiplied by itself, and not in a
/// tile.
inline constexpr int kFewRoutedTokens = 8;

void add_broadcast_back_kernel(Kernels& kernels);
void add_cross_entropy_kernels(Kernels& kernels);
void add_elementwise_kernels(Kernels& kernels);
void add_float_matmul_kernel(Kernels& kernels);
void add_get_rows_back_kernel(Kernels& kernels);
void add_move_kernels(Kernels& kernels);
void add_out_prod_kernel(Kernels& kernels);
void add_recurrent_kernels(Kernels& kernels);
void add_rope_kernels(Kernels& kernels);
void add_routing_kernels(Kernels& kernels);
void add_row_gradient_kernels(Kernels& kernels);
void add_row_kernels(Kernels& kernels);
void add_split_attention_kernel(Kernels& kernels);
void add_split_dp4a_kernels(Kernels& kernels);
void add_split_float_kernels(Kernels& kernels);
void add_split_mma_kernels(Kernels& kernels);
void add_split_sliced_kernels(Kernels& kernels, int64_t most_tokens);
void add_tensor_core_matmul_kernels(Kernels& kernels);
void add_tiled_attention_kernel(Kernels& kernels);

// Those of hopper/, which only a build for sm_90a has.
void add_wgmma_quantised_kernels(Kernels& kernels);
void add_wgmma_sliced_kernels(Kernels& kernels);

}  // namespace lockstep::cuda
