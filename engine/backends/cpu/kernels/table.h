// What the files of CPU kernels share. Each has scalar kernels, which state the exact order and
// take any strides, and vector kernels, which need dense rows.
#pragma once

#include <string>
#include <vector>

#include "engine/backends/cpu/device.h"
#include "engine/backends/cpu/routines.h"

namespace lockstep::cpu {

struct KernelTable {
  std::vector<const Routines*> vector_sets;  ///< Best first.
  std::vector<Kernel> kernels;

  /// Adds "cpu.scalar.NAME", where NAME is the kernel's name or else its op. An op's scalar kernel
  /// goes in after its vector kernels.
  void add_scalar(Kernel kernel);

  /// Adds "cpu.ISA.NAME" for one set of routines.
  void add_vector(const Routines& routines, Kernel kernel,
                  void (*run)(const Routines&, const KernelCall&));

  /// Adds a vector kernel for each set that has more than matmuls.
  void add_vectors(const Kernel& kernel, void (*run)(const Routines&, const KernelCall&));
};

/// Whether the output and every input have dense rows, and no input repeats along a row.
bool all_rows_dense(const KernelCall& call);

inline float* dense_row(const TensorView& view, int64_t row) {
  return reinterpret_cast<float*>(view.data + view.row_offset(row));
}

/// Calls `action(row)` for every row of `shape`, in tasks large enough to be worth a thread.
template <typename Action>
void for_each_row(const KernelCall& call, const Shape& shape, const Action& action) {
  constexpr int64_t kValuesPerTask = 8192;
  const int64_t rows = shape.rows();
  const int64_t task_rows = ceil_div(kValuesPerTask, shape.width());
  pool_of(call).for_each(ceil_div(rows, task_rows), [&](int64_t task, int /*worker*/) {
    for (int64_t row = task * task_rows; row < min64(rows, (task + 1) * task_rows); ++row) {
      action(row);
    }
  });
}

void add_attention_kernels(KernelTable& table);
void add_cache_kernels(KernelTable& table);
void add_cross_entropy_kernels(KernelTable& table);
void add_elementwise_kernels(KernelTable& table);
void add_expert_matmul_kernels(KernelTable& table);
void add_fused_kernels(KernelTable& table);
void add_get_rows_kernels(KernelTable& table);
void add_matmul_kernels(KernelTable& table);
void add_norm_kernels(KernelTable& table);
void add_out_prod_kernels(KernelTable& table);
void add_recurrent_kernels(KernelTable& table);
void add_rope_kernels(KernelTable& table);
void add_routing_kernels(KernelTable& table);
void add_row_gradient_kernels(KernelTable& table);
void add_softmax_kernels(KernelTable& table);
void add_sum_kernels(KernelTable& table);

}  // namespace lockstep::cpu
