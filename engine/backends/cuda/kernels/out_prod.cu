// A block for each tile of each matrix. No sum is split, however many terms it has.
#include "engine/backends/cuda/kernels/float_tiles.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/outer_call.h"

namespace lockstep::cuda {
namespace {

using namespace float_tiles;

/// An operand as lines of terms, one for each row or column of the output.
struct Factor {
  Factor(const TensorView& view, bool transposed)
      : lines(transposed ? view : view.transposed(2, 3)), along_lines(transposed) {}

  /// Of the lines from `first_line` on, in one matrix.
  template <typename Element>
  __device__ __forceinline__ void load(Slab& slab, int64_t outer, int64_t inner, int64_t first_line,
                                       int64_t first_term) const {
    auto* start = &lines.at<std::byte>(outer, inner, first_line);
    const auto line_at = [&](int i) {
      return Line<const Element>{
          first_line + i < lines.shape[2] ? start + i * lines.strides[2] : nullptr, lines.step};
    };
    along_lines ? slab.load<true>(line_at, first_term, lines.width)
                : slab.load<false>(line_at, first_term, lines.width);
  }

  View lines;
  bool along_lines;
};

template <typename Element>
__global__ void __launch_bounds__(kThreads)
    out_prod_kernel(int64_t tasks, const __grid_constant__ Factor first,
                    const __grid_constant__ Factor second, const __grid_constant__ View y) {
  __shared__ Slab rows;
  __shared__ Slab columns;
  const int64_t across = ceil_div(y.shape[3], kTile);
  const int64_t tiles = across * ceil_div(y.shape[2], kTile);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t outer = task / tiles / y.shape[1];
    const int64_t inner = task / tiles % y.shape[1];
    const int64_t shared_outer = outer / (y.shape[0] / second.lines.shape[0]);
    const int64_t shared_inner = inner / (y.shape[1] / second.lines.shape[1]);
    const int64_t first_row = task % tiles / across * kTile;
    const int64_t first_column = task % across * kTile;
    Patch patch;
    patch.multiply(rows, columns, first.lines.width, [&](int64_t term) {
      first.load<float>(rows, outer, inner, first_row, term);
      second.load<Element>(columns, shared_outer, shared_inner, first_column, term);
    });
#pragma unroll
    for (int i = 0; i < kPatch * kPatch; ++i) {
      const int64_t row = first_row + patch.row + i / kPatch;
      const int64_t column = first_column + patch.column + i % kPatch;
      if (row < y.shape[2] && column < y.shape[3]) {
        y.at<float>(outer, inner, row, column) = patch.totals[i / kPatch][i % kPatch];
      }
    }
  });
}

void out_prod(const KernelCall& call) {
  const OuterCall outer(call);
  const int64_t tiles = ceil_div(outer.rows(), kTile) * ceil_div(outer.columns(), kTile);
  with_float_type(outer.second.dtype, [&](auto type) {
    launch(call, out_prod_kernel<typename decltype(type)::Type>,
           {outer.matrices() * tiles, kThreads}, Factor(outer.first, outer.op.first_transposed),
           Factor(outer.second, outer.op.second_transposed), View(outer.output));
  });
}

}  // namespace

void add_out_prod_kernel(Kernels& kernels) {
  kernels.push_back({.op = OutProd::kName, .run = out_prod, .token_tiles = {kTile}});
}

}  // namespace lockstep::cuda
