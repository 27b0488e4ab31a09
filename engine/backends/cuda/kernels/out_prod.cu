// A block for each tile of each matrix. No sum is split, however many terms it has.
#include "engine/backends/cuda/kernels/float_tiles.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/outer_call.h"

namespace lockstep::cuda {
namespace {

constexpr int kTile = 64;
using Tile = FloatTile<TileShape{.rows = kTile, .columns = kTile, .own_columns = 4}>;

/// An operand as lines of terms, one for each row or column of the output.
struct Factor {
  Factor(const TensorView& view, bool transposed)
      : lines(transposed ? view : view.transposed(2, 3)) {}

  /// Maps i to line `first` + i of one matrix. An index past the end gives the last line.
  template <typename Element>
  __device__ __forceinline__ auto from(int64_t outer, int64_t inner, int64_t first) const {
    return [this, outer, inner, first](int i) {
      const int64_t line = min64(first + i, lines.shape[2] - 1);
      return Line<const Element>{&lines.at<std::byte>(outer, inner, line), lines.step};
    };
  }

  View lines;
};

template <typename Element>
__global__ void __launch_bounds__(Tile::kThreads)
    out_prod_kernel(int64_t tasks, const __grid_constant__ Factor first,
                    const __grid_constant__ Factor second, const __grid_constant__ View y) {
  const int64_t across = ceil_div(y.shape[3], kTile);
  const int64_t tiles = across * ceil_div(y.shape[2], kTile);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t outer = task / tiles / y.shape[1];
    const int64_t inner = task / tiles % y.shape[1];
    const int64_t shared_outer = outer / (y.shape[0] / second.lines.shape[0]);
    const int64_t shared_inner = inner / (y.shape[1] / second.lines.shape[1]);
    const int64_t first_row = task % tiles / across * kTile;
    const int64_t first_column = task % across * kTile;
    Tile::Totals totals = {};
    Tile::multiply<Element>(first.from<float>(outer, inner, first_row),
                            second.from<Element>(shared_outer, shared_inner, first_column),
                            first.lines.width, totals);
#pragma unroll
    for (int i = 0; i < Tile::kKept; ++i) {
      const int64_t row = first_row + Tile::coordinates(i).x;
      const int64_t column = first_column + Tile::coordinates(i).y;
      if (row < y.shape[2] && column < y.shape[3]) {
        y.at<float>(outer, inner, row, column) = totals[0][i];
      }
    }
  });
}

void out_prod(const KernelCall& call) {
  const OuterCall outer(call);
  const int64_t tiles = ceil_div(outer.rows(), kTile) * ceil_div(outer.columns(), kTile);
  with_float_type(outer.second.dtype, [&](auto type) {
    launch(call, out_prod_kernel<typename decltype(type)::Type>,
           {outer.matrices() * tiles, Tile::threads()},
           Factor(outer.first, outer.op.first_transposed),
           Factor(outer.second, outer.op.second_transposed), View(outer.output));
  });
}

}  // namespace

void add_out_prod_kernel(Kernels& kernels) {
  kernels.push_back({.op = OutProd::kName, .run = out_prod, .token_tiles = {kTile}});
}

}  // namespace lockstep::cuda
