#include "engine/backends/cuda/backend.h"

#include "engine/backends/cuda/kernels/table.h"

namespace lockstep::cuda {

Backend make_backend(const RuntimeOptions& /*options*/) {
  Backend backend{.name = "cuda",
                  .host_sibling = "cpu",
                  .device = gpu_device(0, 0),
                  .open_device = gpu_device,
                  .device_count = gpu_count(),
                  .environment = gpu_facts()};
  // Of two kernels for one op, that for few tokens comes first.
  for (const auto add :
       {add_elementwise_kernels, add_move_kernels, add_rope_kernels, add_routing_kernels,
        add_row_kernels, add_split_attention_kernel, add_tiled_attention_kernel,
        add_split_dp4a_kernels, add_split_mma_kernels, add_split_float_kernels,
        add_float_matmul_kernel, add_tensor_core_matmul_kernels, add_cross_entropy_kernels,
        add_out_prod_kernel, add_row_gradient_kernels, add_broadcast_back_kernel,
        add_get_rows_back_kernel}) {
    add(backend.kernels);
  }
  for (Kernel& kernel : backend.kernels) {
    kernel.name = fmt::format("cuda.{}", kernel.name.empty() ? kernel.op : kernel.name);
  }
  return backend;
}

}  // namespace lockstep::cuda
