// Float weights times many tokens, on the FMA units: float tensor cores sum in an order of their
// own, which differs between generations. Each thread runs the chains of 4 x 4 outputs.
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/products.cuh"
#include "engine/math/scalar.h"

namespace lockstep::cuda {
namespace {

constexpr int kTile = 64;
constexpr int kDepth = 32;
constexpr int kPatch = 4;
constexpr int kSide = kTile / kPatch;
constexpr int kThreads = kSide * kSide;

/// kDepth columns of kTile rows, turned. The padding keeps a patch aligned, and spreads the banks.
struct alignas(16) Slab {
  float values[kDepth][kTile + kPatch];

  /// Zeros past a row's end can only turn a chunk's -0 into +0, which the total would do anyway.
  template <typename Element>
  __device__ __forceinline__ void load(const View& matrix, int64_t first_row,
                                       int64_t first_column) {
    const int k = static_cast<int>(threadIdx.x) % kDepth;
#pragma unroll
    for (int step = 0; step < kTile * kDepth / kThreads; ++step) {
      const int row = static_cast<int>(threadIdx.x) / kDepth + step * (kThreads / kDepth);
      const bool inside = first_row + row < matrix.shape[0] && first_column + k < matrix.width;
      values[k][row] =
          inside ? matrix_value<Element>(matrix, first_row + row, first_column + k) : 0;
    }
  }
};

using Patch = float[kPatch][kPatch];

__device__ __forceinline__ void extend_chains(const Slab& x, int token, const Slab& weights,
                                              int row, Patch& sums) {
#pragma unroll
  for (int k = 0; k < kDepth; ++k) {
#pragma unroll
    for (int i = 0; i < kPatch * kPatch; ++i) {
      float& sum = sums[i / kPatch][i % kPatch];
      sum = math::fused(x.values[k][token + i / kPatch], weights.values[k][row + i % kPatch], sum);
    }
  }
}

template <typename Element>
__global__ void __launch_bounds__(kThreads)
    float_product_kernel(int64_t tasks, View weight, View x, const __grid_constant__ Outlet y) {
  __shared__ Slab weight_slab;
  __shared__ Slab x_slab;
  const int row = static_cast<int>(threadIdx.x) % kSide * kPatch;
  const int token = static_cast<int>(threadIdx.x) / kSide * kPatch;
  const int64_t token_tiles = ceil_div(x.shape[0], kTile);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task / token_tiles * kTile;
    const int64_t first_token = task % token_tiles * kTile;
    Patch totals = {};
    for (int64_t chunk = 0; chunk < weight.width; chunk += kChunk) {
      Patch sums = {};
      for (int64_t first = chunk; first < smaller(weight.width, chunk + kChunk); first += kDepth) {
        weight_slab.load<Element>(weight, first_row, first);
        x_slab.load<float>(x, first_token, first);
        __syncthreads();
        extend_chains(x_slab, token, weight_slab, row, sums);
        __syncthreads();
      }
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        totals[i / kPatch][i % kPatch] += sums[i / kPatch][i % kPatch];
      }
    }
    y.store(totals, [&](int i) {
      return make_longlong2(first_token + token + i / kPatch, first_row + row + i % kPatch);
    });
  });
}

void multiply(const KernelCall& call, const Outlet& outlet) {
  const int64_t tasks = ceil_div(call.inputs[0].shape[0], kTile) * ceil_div(call.tokens, kTile);
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    launch(call, float_product_kernel<typename decltype(type)::Type>, {tasks, kThreads},
           View(call.inputs[0]), View(call.inputs[1]), outlet);
  });
}

}  // namespace

void add_float_product_kernel(Kernels& kernels) {
  add_product(kernels,
              {.name = "matmul_float_tiles", .accepts = has_float_weights, .token_tiles = {kTile}},
              multiply);
}

}  // namespace lockstep::cuda
