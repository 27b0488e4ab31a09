// Float weights times many tokens, on the FMA units: float tensor cores sum in an order of their
// own, which differs between generations. Each thread runs the chains of 4 x 4 outputs.
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/products.cuh"
#include "engine/math/scalar.h"

namespace lockstep::cuda {
namespace {

constexpr int kTile = kLineupTile;
constexpr int kDepth = 32;
constexpr int kPatch = 4;
constexpr int kSide = kTile / kPatch;
constexpr int kThreads = kSide * kSide;

/// kDepth columns of kTile rows, turned. The padding keeps a patch aligned, and spreads the banks.
struct alignas(16) Slab {
  float values[kDepth][kTile + kPatch];

  /// `row_at(i)` is the ith row, with no data if there is none. Zeros past a row's end can only
  /// turn a chunk's -0 into +0, which the total would do anyway.
  template <typename RowAt>
  __device__ __forceinline__ void load(const RowAt& row_at, int64_t first_column, int64_t width) {
    const int k = static_cast<int>(threadIdx.x) % kDepth;
#pragma unroll
    for (int step = 0; step < kTile * kDepth / kThreads; ++step) {
      const int row = static_cast<int>(threadIdx.x) / kDepth + step * (kThreads / kDepth);
      const auto line = row_at(row);
      values[k][row] =
          line.data != nullptr && first_column + k < width ? widen(line[first_column + k]) : 0;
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
    float_product_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                         const __grid_constant__ Outlet y) {
  __shared__ Slab weight_slab;
  __shared__ Slab x_slab;
  __shared__ std::byte* x_rows[kTile];
  const View& weight = lineup.weight;
  const int row = static_cast<int>(threadIdx.x) % kSide * kPatch;
  const int token = static_cast<int>(threadIdx.x) / kSide * kPatch;
  const int64_t token_tiles = ceil_div(lineup.places, kTile);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task / token_tiles * kTile;
    const int64_t first_token = task % token_tiles * kTile;
    if (lineup.member(first_token) < 0) {
      return;
    }
    if (threadIdx.x < kTile) {
      const int64_t member = lineup.member(first_token + threadIdx.x);
      x_rows[threadIdx.x] = member < 0 ? nullptr : lineup.x.row<float>(member).data;
    }
    __syncthreads();
    std::byte* matrix = lineup.matrix_of(lineup.member(first_token));
    const auto x_row = [&](int i) { return Line<const float>{x_rows[i], lineup.x.step}; };
    const auto weight_row = [&](int i) {
      std::byte* start =
          first_row + i < weight.shape[0] ? matrix + (first_row + i) * weight.strides[0] : nullptr;
      return Line<const Element>{start, weight.step};
    };
    Patch totals = {};
    for (int64_t chunk = 0; chunk < weight.width; chunk += kChunk) {
      Patch sums = {};
      for (int64_t first = chunk; first < smaller(weight.width, chunk + kChunk); first += kDepth) {
        weight_slab.load(weight_row, first, weight.width);
        x_slab.load(x_row, first, weight.width);
        __syncthreads();
        extend_chains(x_slab, token, weight_slab, row, sums);
        __syncthreads();
      }
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        totals[i / kPatch][i % kPatch] += sums[i / kPatch][i % kPatch];
      }
    }
    y.store(lineup, totals, [&](int i) {
      return make_longlong2(first_token + token + i / kPatch, first_row + row + i % kPatch);
    });
  });
}

void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  const int64_t tasks = ceil_div(lineup.weight.shape[0], kTile) * ceil_div(lineup.places, kTile);
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    launch(call, float_product_kernel<typename decltype(type)::Type>, {tasks, kThreads}, lineup,
           outlet);
  });
}

}  // namespace

void add_float_product_kernel(Kernels& kernels) {
  const ProductMethod method{.name = "float_tiles", .multiply = multiply, .token_tiles = {kTile}};
  add_product(kernels, method);
  add_expert_product(kernels, method);
}

}  // namespace lockstep::cuda
