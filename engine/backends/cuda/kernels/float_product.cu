// Float weights times many tokens.
#include "engine/backends/cuda/kernels/float_tiles.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/products.cuh"

namespace lockstep::cuda {
namespace {

using namespace float_tiles;
static_assert(kTile == kLineupTile);

template <typename Element>
__global__ void __launch_bounds__(kThreads)
    float_product_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                         const __grid_constant__ Outlet y) {
  __shared__ Slab weight_slab;
  __shared__ Slab x_slab;
  __shared__ std::byte* x_rows[kTile];
  const View& weight = lineup.weight;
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
    Patch patch;
    patch.multiply(x_slab, weight_slab, weight.width, [&](int64_t first) {
      weight_slab.load(weight_row, first, weight.width);
      x_slab.load(x_row, first, weight.width);
    });
    y.store(lineup, patch.totals, [&](int i) {
      return make_longlong2(first_token + patch.row + i / kPatch,
                            first_row + patch.column + i % kPatch);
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
