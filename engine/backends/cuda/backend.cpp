#include "engine/backends/cuda/backend.h"

#include "engine/backends/cuda/kernels/table.h"

namespace lockstep::cuda {

namespace {

#ifdef LOCKSTEP_WGMMA
/// Whether every visible GPU runs machine code for sm_90a, which no later card does.
bool has_wgmma() {
  constexpr int kHopper = 9;
  bool all = std::getenv("CUDA_FORCE_PTX_JIT") == nullptr;
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    int major = 0;
    check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal),
          "asking for a GPU's properties");
    all = all && major == kHopper;
  }
  return all;
}
#endif

/// Hopper has kernels of its own for many tokens.
void add_tiled_integer_kernels(Kernels& kernels) {
  int64_t most_split_tokens = std::numeric_limits<int64_t>::max();
  Kernels of_hopper;
#ifdef LOCKSTEP_WGMMA
  if (has_wgmma()) {
    most_split_tokens = 32;
    add_wgmma_quantised_kernels(of_hopper);
    add_wgmma_sliced_kernels(of_hopper);
  }
#endif
  add_split_sliced_kernels(kernels, most_split_tokens);
  kernels.insert(kernels.end(), of_hopper.begin(), of_hopper.end());
  add_tensor_core_matmul_kernels(kernels);
}

}  // namespace

Backend make_backend(const RuntimeOptions& /*options*/) {
  Backend backend{.name = "cuda",
                  .host_sibling = "cpu",
                  .device = gpu_device(0, 0),
                  .open_device = gpu_device,
                  .device_count = gpu_count(),
                  .environment = gpu_facts()};
  // Of two kernels for one op, that for few tokens comes first.
  for (const auto add :
       {add_elementwise_kernels, add_move_kernels, add_recurrent_kernels, add_rope_kernels,
        add_routing_kernels, add_row_kernels, add_split_attention_kernel,
        add_tiled_attention_kernel, add_split_dp4a_kernels, add_split_mma_kernels,
        add_split_float_kernels, add_float_matmul_kernel, add_tiled_integer_kernels,
        add_cross_entropy_kernels, add_out_prod_kernel, add_row_gradient_kernels,
        add_broadcast_back_kernel, add_get_rows_back_kernel}) {
    add(backend.kernels);
  }
  for (Kernel& kernel : backend.kernels) {
    kernel.name = fmt::format("cuda.{}", kernel.name.empty() ? kernel.op : kernel.name);
  }
  return backend;
}

}  // namespace lockstep::cuda
