// Float weights times many tokens.
#include "engine/backends/cuda/kernels/float_tiles.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/products.cuh"

namespace lockstep::cuda {
namespace {

using Narrow = FloatTile<4>;
using Wide = FloatTile<8>;
static_assert(Narrow::kSide == kLineupTile);

/// A line past the last token or row is read from another, and its sums are not stored.
template <typename Element, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kSide == kLineupTile ? 2 : 1)
    float_product_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                         const __grid_constant__ Outlet y) {
  const View& weight = lineup.weight;
  const int64_t token_tiles = ceil_div(lineup.places, Tile::kSide);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task / token_tiles * Tile::kSide;
    const int64_t first_token = task % token_tiles * Tile::kSide;
    const int64_t leader = lineup.member(first_token);
    if (leader < 0) {
      return;
    }
    const int64_t member = lineup.member(first_token + Tile::own_line());
    const int64_t row = smaller(first_row + Tile::own_line(), weight.shape[0] - 1);
    typename Tile::Sums totals = {};
    Tile::multiply(
        lineup.x.row<const float>(member < 0 ? leader : member),
        Line<const Element>{lineup.matrix_of(leader) + row * weight.strides[0], weight.step},
        weight.width, totals);
    const auto place = [&](int i) {
      return make_longlong2(first_token + Tile::place(i).x, first_row + Tile::place(i).y);
    };
    if constexpr (Tile::kSide == kLineupTile) {
      y.store(lineup, totals, place);
    } else {
      y.store(totals, place);
    }
  });
}

template <typename Tile>
void multiply_in(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  const int64_t tasks =
      ceil_div(lineup.weight.shape[0], Tile::kSide) * ceil_div(lineup.places, Tile::kSide);
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    launch(call, float_product_kernel<typename decltype(type)::Type, Tile>, {tasks, Tile::kThreads},
           lineup, outlet);
  });
}

void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  const bool wide = lineup.fills_card(card_of(call), Wide::kSide, Wide::kSide);
  (wide ? multiply_in<Wide> : multiply_in<Narrow>)(call, lineup, outlet);
}

}  // namespace

void add_float_product_kernel(Kernels& kernels) {
  const ProductMethod method{
      .name = "float_tiles", .multiply = multiply, .token_tiles = {Narrow::kSide}};
  add_product(kernels, method);
  add_expert_product(kernels, method);
}

}  // namespace lockstep::cuda
