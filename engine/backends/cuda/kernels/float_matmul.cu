// Float weights times many tokens.
#include "engine/backends/cuda/kernels/float_tiles.cuh"
#include "engine/backends/cuda/kernels/matmul.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"

namespace lockstep::cuda {
namespace {

// A tile's rows are tokens, and its columns the weight's rows. These are types of their own, since
// nvcc cannot launch a kernel with a struct's value among its template arguments.
// kMicroseconds is a busy SM's time for one tile of width 4,096, on an H200.
struct Large : FloatTile<TileShape{.rows = 64, .columns = 128}> {
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kMicroseconds = 193;
};
struct Medium : FloatTile<TileShape{.rows = 64, .columns = 64, .teams = 2}> {
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kMicroseconds = 110;
};
struct Small
    : FloatTile<TileShape{
          .rows = 32, .columns = 32, .own_rows = 4, .own_columns = 4, .teams = 2, .depth = 32}> {
  static constexpr int kBlocksPerSm = 3;
  static constexpr int kMicroseconds = 34;
};

/// As a variable template it would crash nvcc 12.0.
template <typename Tile>
constexpr Extent extent_of() {
  return {Tile::kColumns, Tile::kRows};
}

/// A line past the last token or row is read from another, and its sums are not stored.
template <typename Element, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    float_matmul_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                        const __grid_constant__ Epilogue y) {
  static_assert(kExpertTile % Tile::kRows == 0);
  const View& weight = permutation.weight;
  const int64_t token_tiles = ceil_div(permutation.slots, Tile::kRows);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task / token_tiles * Tile::kColumns;
    const int64_t first_token = task % token_tiles * Tile::kRows;
    const int64_t first_assignment = permutation.assignment_of(first_token);
    if (first_assignment < 0) {
      return;
    }
    const auto token_of = [&](int i) {
      const int64_t assignment = permutation.assignment_of(first_token + i);
      return permutation.x.row<const float>(assignment < 0 ? first_assignment : assignment);
    };
    const auto row_of = [&, matrix = permutation.matrix_of(first_assignment)](int i) {
      const int64_t row = min64(first_row + i, weight.shape[0] - 1);
      return Line<const Element>{matrix + row * weight.strides[0], weight.step};
    };
    typename Tile::Totals totals = {};
    Tile::template multiply<Element>(token_of, row_of, weight.width, totals);
    y.store(permutation, totals, [&](int i) {
      return make_longlong2(first_token + Tile::coordinates(i).x,
                            first_row + Tile::coordinates(i).y);
    });
  });
}

template <typename Tile>
void multiply_in(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  const int64_t tasks = permutation.extent().tiles(extent_of<Tile>());
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    launch(call, float_matmul_kernel<typename decltype(type)::Type, Tile>, {tasks, Tile::threads()},
           permutation, epilogue);
  });
}

/// A larger tile takes fewer instructions for each fma, but may leave SMs idle. One large tile does
/// not keep an SM busy, and takes nearly as long as two.
constexpr auto* fastest(Extent output, int64_t sm_count) {
  const int64_t large = Large::kMicroseconds * max64(2, output.waves(extent_of<Large>(), sm_count));
  const int64_t medium = Medium::kMicroseconds * output.waves(extent_of<Medium>(), sm_count);
  const int64_t small = Small::kMicroseconds * output.waves(extent_of<Small>(), sm_count);
  if (large <= min64(medium, small)) {
    return &multiply_in<Large>;
  }
  return medium <= small ? &multiply_in<Medium> : &multiply_in<Small>;
}
static_assert(fastest({8300, 250}, kTestedSmCount) == &multiply_in<Large>);
static_assert(fastest({2100, 250}, kTestedSmCount) == &multiply_in<Medium>);
static_assert(fastest({2900, 704}, kTestedSmCount) == &multiply_in<Large>);  // Of experts.
static_assert(fastest({750, 704}, kTestedSmCount) == &multiply_in<Medium>);
static_assert(fastest({13001, 131}, kTestedSmCount) == &multiply_in<Small>);

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  // A router has so few rows that its tiles leave most SMs idle, and each takes all its chunks in
  // turn.
  if (!permutation.routed() && permutation.weight.width >= 4 * kChunk &&
      2 * permutation.extent().tiles(extent_of<Small>()) <= gpu_of(call).sm_count) {
    multiply_float_split(call, permutation, epilogue);
    return;
  }
  fastest(permutation.extent(), gpu_of(call).sm_count)(call, permutation, epilogue);
}

}  // namespace

void add_float_matmul_kernel(Kernels& kernels) {
  const MatmulMethod method{
      .name = "float_tiles", .multiply = multiply, .token_tiles = {Small::kRows, Medium::kRows}};
  add_matmul(kernels, method);
  add_expert_matmul(kernels, method);
}

}  // namespace lockstep::cuda
