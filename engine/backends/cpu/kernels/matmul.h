// A vector matmul in tiles, which the plain kernel and the fused ones share.
#pragma once

#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/backends/cpu/packing.h"

namespace lockstep::cpu {

/// Some tokens times some rows of the call's weight, or of another of its type and shape.
struct MatmulTile {
  MatmulArgs args;  ///< With the first input's rows, and the call's output.
  int64_t first_token;
  int64_t first_row;
  void (*multiply)(const MatmulArgs& args);
};

/// Where the activations lie as a matmul reads them. It quantises them if the weight is.
MatmulArgs prepare_matmul(const Routines& routines, const KernelCall& call);

/// Whether a call's weight, activations and output suit the vector matmuls.
bool accepts_vector_matmul(const KernelCall& call);
std::function<int64_t(const KernelCall&)> vector_matmul_scratch(const Routines& routines);

/// The kernels that state the orders of a matmul.
std::vector<Kernel> scalar_matmul_kernels();

/// Shares out tiles of some rows by MatmulArgs::kMaxTokens tokens, and calls `action(tile)` for
/// each. Consecutive tasks keep their tokens, which stay in the cache while the weights stream
/// past.
template <typename Action>
void for_each_tile(const Routines& routines, const KernelCall& call, const Action& action) {
  const TensorView& weight = call.inputs[0];
  const MatmulArgs whole = prepare_matmul(routines, call);
  const bool quantised = is_quantised(weight.dtype);
  const int64_t task_rows = quantised ? 2 * kLanes : MatmulArgs::kMaxRows;
  const int64_t row_tasks = ceil_div(whole.rows, task_rows);
  const auto multiply = weight_routines(routines, weight.dtype).multiply;
  const auto run_task = [&](int64_t task, int worker) {
    MatmulTile tile{whole, task / row_tasks * MatmulArgs::kMaxTokens, task % row_tasks * task_rows,
                    multiply};
    MatmulArgs& args = tile.args;
    args.weights += tile.first_row / (weight.packed ? kLanes : 1) * whole.weight_stride;
    args.rows = min64(task_rows, whole.rows - tile.first_row);
    args.x += tile.first_token * whole.x_stride;
    args.tokens = min64(MatmulArgs::kMaxTokens, whole.tokens - tile.first_token);
    args.y += tile.first_token * whole.y_stride + tile.first_row;
    args.scratch = quantised ? nullptr : whole.scratch + worker * MatmulArgs::kScratchFloats;
    action(tile);
  };
  pool_of(call).for_each(row_tasks * ceil_div(call.tokens, MatmulArgs::kMaxTokens), run_task);
}

}  // namespace lockstep::cpu
