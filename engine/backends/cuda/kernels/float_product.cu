// Float weights times many tokens.
#include "engine/backends/cuda/kernels/float_tiles.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/products.cuh"

namespace lockstep::cuda {
namespace {

// A tile's rows are tokens, and its columns the weight's rows. These are types of their own, since
// nvcc cannot launch a kernel with a struct's value among its template arguments.
// kMicroseconds is a busy processor's time for one tile of width 4,096, on an H200.
struct Large : FloatTile<TileShape{.rows = 64, .columns = 128}> {
  static constexpr int kBlocksPerProcessor = 2;
  static constexpr int kMicroseconds = 193;
};
struct Medium : FloatTile<TileShape{.rows = 64, .columns = 64, .teams = 2}> {
  static constexpr int kBlocksPerProcessor = 2;
  static constexpr int kMicroseconds = 110;
};
struct Small
    : FloatTile<TileShape{
          .rows = 32, .columns = 32, .own_rows = 4, .own_columns = 4, .teams = 2, .depth = 32}> {
  static constexpr int kBlocksPerProcessor = 3;
  static constexpr int kMicroseconds = 34;
};

template <typename Tile>
constexpr Extent kExtent{.rows = Tile::kColumns, .places = Tile::kRows};

/// A line past the last token or row is read from another, and its sums are not stored.
template <typename Element, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerProcessor)
    float_product_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                         const __grid_constant__ Outlet y) {
  static_assert(kLineupTile % Tile::kRows == 0);
  const View& weight = lineup.weight;
  const int64_t token_tiles = ceil_div(lineup.places, Tile::kRows);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task / token_tiles * Tile::kColumns;
    const int64_t first_token = task % token_tiles * Tile::kRows;
    const int64_t leader = lineup.member(first_token);
    if (leader < 0) {
      return;
    }
    const auto token_of = [&](int i) {
      const int64_t member = lineup.member(first_token + i);
      return lineup.x.row<const float>(member < 0 ? leader : member);
    };
    const auto row_of = [&, matrix = lineup.matrix_of(leader)](int i) {
      const int64_t row = min64(first_row + i, weight.shape[0] - 1);
      return Line<const Element>{matrix + row * weight.strides[0], weight.step};
    };
    typename Tile::Totals totals = {};
    Tile::template multiply<Element>(token_of, row_of, weight.width, totals);
    y.store(lineup, totals, [&](int i) {
      return make_longlong2(first_token + Tile::place(i).x, first_row + Tile::place(i).y);
    });
  });
}

template <typename Tile>
void multiply_in(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  const int64_t tasks = lineup.extent().tiles(kExtent<Tile>);
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    launch(call, float_product_kernel<typename decltype(type)::Type, Tile>,
           {tasks, Tile::threads()}, lineup, outlet);
  });
}

/// A larger tile takes fewer instructions a product, but may leave processors idle. One large tile
/// does not keep a processor busy, and takes nearly as long as two.
constexpr auto* fastest(Extent output, int64_t processors) {
  const int64_t large = Large::kMicroseconds * max64(2, output.waves(kExtent<Large>, processors));
  const int64_t medium = Medium::kMicroseconds * output.waves(kExtent<Medium>, processors);
  const int64_t small = Small::kMicroseconds * output.waves(kExtent<Small>, processors);
  if (large <= min64(medium, small)) {
    return &multiply_in<Large>;
  }
  return medium <= small ? &multiply_in<Medium> : &multiply_in<Small>;
}
static_assert(fastest({8300, 250}, kTestedProcessors) == &multiply_in<Large>);
static_assert(fastest({2100, 250}, kTestedProcessors) == &multiply_in<Medium>);
static_assert(fastest({2900, 704}, kTestedProcessors) == &multiply_in<Large>);  // Of experts.
static_assert(fastest({750, 704}, kTestedProcessors) == &multiply_in<Medium>);
static_assert(fastest({13001, 131}, kTestedProcessors) == &multiply_in<Small>);

void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  fastest(lineup.extent(), card_of(call).processors)(call, lineup, outlet);
}

}  // namespace

void add_float_product_kernel(Kernels& kernels) {
  const ProductMethod method{
      .name = "float_tiles", .multiply = multiply, .token_tiles = {Small::kRows, Medium::kRows}};
  add_product(kernels, method);
  add_expert_product(kernels, method);
}

}  // namespace lockstep::cuda
