// A vector product in tiles, which the plain kernel and the fused ones share.
#pragma once

#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/backends/cpu/packing.h"

namespace lockstep::cpu {

/// Some tokens times some rows of the call's weight, or of another of its type and shape.
struct ProductTile {
  Product product;  ///< With the first input's rows, and the call's output.
  int64_t first_token;
  int64_t first_row;
  void (*multiply)(const Product& product);
};

/// Where the activations lie as a product reads them. It quantises them if the weight is.
Product prepare_product(const Routines& routines, const KernelCall& call);

/// Whether a call's weight, activations and output suit the vector products.
bool accepts_vector_product(const KernelCall& call);
std::function<int64_t(const KernelCall&)> vector_product_scratch(const Routines& routines);

/// The two kernels that state the orders of a product.
std::vector<Kernel> scalar_product_kernels();

/// Shares out tiles of some rows by Product::kMaxTokens tokens, and calls `action(tile)` for each.
/// Consecutive tasks keep their tokens, which stay in the cache while the weights stream past.
template <typename Action>
void for_each_tile(const Routines& routines, const KernelCall& call, const Action& action) {
  const TensorView& weight = call.inputs[0];
  const Product whole = prepare_product(routines, call);
  const bool quantised = is_quantised(weight.dtype);
  const int64_t task_rows = quantised ? 2 * kLanes : Product::kMaxRows;
  const int64_t row_tasks = ceil_div(whole.rows, task_rows);
  const auto multiply = weight_routines(routines, weight.dtype).multiply;
  const auto run_task = [&](int64_t task, int worker) {
    ProductTile tile{whole, task / row_tasks * Product::kMaxTokens, task % row_tasks * task_rows,
                     multiply};
    Product& product = tile.product;
    product.weights += tile.first_row / (weight.packed ? kLanes : 1) * whole.weight_stride;
    product.rows = min64(task_rows, whole.rows - tile.first_row);
    product.x += tile.first_token * whole.x_stride;
    product.tokens = min64(Product::kMaxTokens, whole.tokens - tile.first_token);
    product.y += tile.first_token * whole.y_stride + tile.first_row;
    product.scratch = quantised ? nullptr : whole.scratch + worker * Product::kScratchFloats;
    action(tile);
  };
  pool_of(call).for_each(row_tasks * ceil_div(call.tokens, Product::kMaxTokens), run_task);
}

}  // namespace lockstep::cpu
