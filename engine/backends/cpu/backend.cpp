#include "engine/backends/cpu/backend.h"

#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/kernels/table.h"

namespace lockstep::cpu {

Backend make_backend(const RuntimeOptions& options) {
  KernelTable table{routines_up_to(options.isa)};
  add_attention_kernels(table);
  add_cache_kernels(table);
  add_cross_entropy_kernels(table);
  add_elementwise_kernels(table);
  add_expert_matmul_kernels(table);
  add_get_rows_kernels(table);
  add_matmul_kernels(table);
  add_norm_kernels(table);
  add_out_prod_kernels(table);
  add_recurrent_kernels(table);
  add_rope_kernels(table);
  add_routing_kernels(table);
  add_row_gradient_kernels(table);
  add_softmax_kernels(table);
  add_sum_kernels(table);
  add_fused_kernels(table);

  const std::string isa = table.vector_sets.empty() ? "scalar" : table.vector_sets.front()->isa;
  return {.name = "cpu",
          .device = host_device(),
          .open_device = open_device,
          .kernels = std::move(table.kernels),
          .settings = {{"isa", isa}, {"threads", std::to_string(options.threads)}}};
}

}  // namespace lockstep::cpu
