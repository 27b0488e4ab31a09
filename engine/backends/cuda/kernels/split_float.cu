// Float weights times a few tokens. A warp copies a stage of its rows, along their length, into
// shared memory, where a lane then reads a row. While one warp multiplies, the copies of the others
// keep the memory busy.
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/split_matmul.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kRunBytes = 16;

/// What a lane copies at once.
template <typename Element>
using Run = Pack<Element, kRunBytes / sizeof(Element)>;

/// Whether the rows of `view`, moved to `data`, are made of whole and aligned runs.
template <typename Element>
__device__ __forceinline__ bool has_runs(const View& view, const std::byte* data) {
  const uint64_t offsets =
      reinterpret_cast<uintptr_t>(data) | view.strides[0] | view.width * sizeof(Element);
  return view.step == sizeof(Element) && offsets % kRunBytes == 0;
}

struct Tiling {
  int tokens;
  int rows;   ///< Of a task.
  int warps;  ///< The most in a block.
  int blocks_per_sm;
  int runs;  ///< Of a chain, in a stage.
  /// A lane has this many chains, and only that share of the tokens. With many tokens, a lane that
  /// read all of them would wait for shared memory.
  int lane_chains;
};

// A kernel's blocks go to whichever SMs the kernel before it leaves first, and one SM can draw
// only a small share of the bandwidth. So tasks must be small enough to fill every SM. But each
// task copies all of its tokens' activations, so more tokens need more rows.
constexpr Tiling kOneToken{
    .tokens = 1, .rows = 8, .warps = 4, .blocks_per_sm = 4, .runs = 16, .lane_chains = 1};
constexpr Tiling kFourTokens{
    .tokens = 4, .rows = 16, .warps = 8, .blocks_per_sm = 2, .runs = 8, .lane_chains = 1};
constexpr Tiling kEightTokens{
    .tokens = 8, .rows = 16, .warps = 8, .blocks_per_sm = 2, .runs = 8, .lane_chains = 2};
constexpr Tiling kMostTokens{
    .tokens = 16, .rows = 32, .warps = 8, .blocks_per_sm = 2, .runs = 8, .lane_chains = 2};

/// The same few columns of each of a warp's chunks, for its rows and its tokens. Zeros past a row's
/// end can only turn a chunk's -0 into +0, which the total would do anyway.
///
/// The alignment is for cp.async: without it, decoding is up to a tenth slower.
template <typename Element, Tiling Tile>
class alignas(128) Stage {
 public:
  static constexpr int kRunColumns = kRunBytes / sizeof(Element);
  static constexpr int kColumns = Tile.runs * kRunColumns;
  static constexpr int kChunks = kWarp / Tile.rows;
  static constexpr int kLaneTokens = Tile.tokens / Tile.lane_chains;
  using Sums = float[Tile.lane_chains][kLaneTokens];

  // This lane's chains, which all lie in one chunk, and its tokens.
  static __device__ unsigned chain_of(int index) {
    return threadIdx.x / Tile.rows * Tile.rows + threadIdx.x % kLanesAcross + index * kLanesAcross;
  }
  static __device__ unsigned token_of(int index) {
    return threadIdx.x % Tile.rows / kLanesAcross + index * Tile.lane_chains;
  }

  /// `first` is the column in the warp's first chunk.
  __device__ __forceinline__ void start_weights(const Piece& piece, int64_t first) {
    constexpr int kHalf = Tile.rows / 2;
    const View& weight = piece.permutation.weight;
    const int64_t pitch = weight.strides[0];
    const std::byte* lower = piece.matrix + piece.first_row() * pitch;
    const std::byte* upper = piece.rows == kHalf ? piece.permutation.up + piece.first_row() * pitch
                                                 : lower + kHalf * pitch;
    const unsigned own_chain = threadIdx.x / Tile.runs;
    const unsigned own_run = threadIdx.x % Tile.runs;
    const int64_t column = first + int64_t{own_run} * kRunColumns;
    if (!has_runs<Element>(weight, lower) || !has_runs<Element>(weight, upper)) {
      gather_weights(piece, column);
      return;
    }
    const int64_t offset = own_chain * pitch + column * sizeof(Element);
    const auto rows_left = static_cast<int>(min64(kWarp, weight.shape[0] - piece.first_row()));
#pragma unroll
    for (int chain = 0; chain < kWarp; chain += kChainsAtOnce) {
      const int64_t skipped = chain / Tile.rows * kChunk;
      const std::byte* row = (chain % Tile.rows < kHalf ? lower : upper) + chain % kHalf * pitch;
      Run<Element>& run = run_of(chain + own_chain, own_run);
      if (column + skipped < weight.width && row_in_task(piece, chain + own_chain) < rows_left) {
        cp_async_weights(&run, row + offset + skipped * sizeof(Element));
      } else {
        run = {};
      }
    }
  }

  /// Tokens that the task lacks repeat its last one.
  __device__ __forceinline__ void start_activations(const Piece& piece, int64_t first) {
    constexpr unsigned kRuns = kChunks * Tile.tokens * kTokenRuns;
    static_assert(kRuns % kWarp == 0);
    const auto start = [&](unsigned index, bool is_dense) {
      const unsigned chunk = index / kTokenRuns / Tile.tokens;
      const auto token = static_cast<int>(index / kTokenRuns % Tile.tokens);
      const int64_t column = first + chunk * kChunk + int64_t{index % kTokenRuns} * 4;
      const Line<const float> line = piece.row_of(min(token, piece.tokens - 1));
      Run<float>& run = x_[chunk][token][index % kTokenRuns];
      if (!is_dense) {
        run = line.gather(column, piece.width());
      } else if (column < piece.width()) {
        cp_async(&run, line.data + column * sizeof(float), kRunBytes);
      } else {
        run = {};
      }
    };
    if (has_runs<float>(piece.permutation.x, piece.activations)) {
#pragma unroll
      for (unsigned index = 0; index < kRuns; index += kWarp) {
        start(index + threadIdx.x, true);
      }
    } else {
#pragma unroll 1
      for (unsigned index = 0; index < kRuns; index += kWarp) {
        start(index + threadIdx.x, false);
      }
    }
  }

  __device__ __forceinline__ void extend_chains(Sums& sums) {
    constexpr int kUnrolled = max64(2, 8 / Tile.tokens);
#pragma unroll kUnrolled
    for (int run = 0; run < Tile.runs; ++run) {
      Pack<float, kRunColumns> weights[Tile.lane_chains];
#pragma unroll
      for (int chain = 0; chain < Tile.lane_chains; ++chain) {
        weights[chain] = widen_pack(Run<Element>(run_of(chain_of(chain), run)));
      }
#pragma unroll
      for (int token = 0; token < kLaneTokens; ++token) {
        const auto x = pack_at<kRunColumns>(
            x_[threadIdx.x / Tile.rows][token_of(token)][run * kRunColumns / 4].values);
#pragma unroll
        for (int chain = 0; chain < Tile.lane_chains; ++chain) {
          for (int k = 0; k < kRunColumns; ++k) {
            sums[chain][token] =
                math::fma(x.values[k], weights[chain].values[k], sums[chain][token]);
          }
        }
      }
    }
  }

 private:
  static constexpr int kChainsAtOnce = kWarp / Tile.runs;  ///< In one copy of the warp.
  static constexpr int kLanesAcross = Tile.rows / Tile.lane_chains;
  static constexpr int kTokenRuns = kColumns / 4;
  static_assert(Tile.runs % 8 == 0 && kLanesAcross % 8 == 0 && Tile.rows / 2 % kChainsAtOnce == 0);

  /// Eight neighbouring chains keep a run in different banks.
  __device__ __forceinline__ Run<Element>& run_of(unsigned chain, unsigned run) {
    return weights_[chain][run ^ (chain % 8)];
  }

  /// A chain's row of the output, from the task's first. The rows of a task are a power of two.
  static __device__ __forceinline__ int row_in_task(const Piece& piece, unsigned chain) {
    return static_cast<int>(chain) & (piece.rows - 1);
  }

  /// For any strides and widths. `column` is this lane's in the warp's first chunk.
  __device__ __forceinline__ void gather_weights(const Piece& piece, int64_t column) {
    const View& weight = piece.permutation.weight;
#pragma unroll 1
    for (unsigned chain = threadIdx.x / Tile.runs; chain < kWarp; chain += kChainsAtOnce) {
      std::byte* matrix = chain % Tile.rows < piece.rows ? piece.matrix : piece.permutation.up;
      const int64_t row = min64(piece.first_row() + row_in_task(piece, chain), weight.shape[0] - 1);
      const Line<const Element> line{matrix + row * weight.strides[0], weight.step};
      run_of(chain, threadIdx.x % Tile.runs) =
          line.template gather<kRunColumns>(column + chain / Tile.rows * kChunk, weight.width);
    }
  }

  Run<Element> weights_[kWarp][Tile.runs];  ///< See run_of().
  /// The padding puts the tokens that a warp reads at once in different banks.
  Run<float> x_[kChunks][Tile.tokens][kTokenRuns + (Tile.lane_chains > 1 ? 2 : 0)];
};

template <typename Element, Tiling Tile>
struct FloatChunk {
  using OwnStage = Stage<Element, Tile>;

  static constexpr int kTokens = Tile.tokens;
  static constexpr int kRows = Tile.rows;
  static constexpr int kWarps = Tile.warps;
  static constexpr int kBlocksPerSm = Tile.blocks_per_sm;
  static constexpr bool kTakesUp = true;

  struct Shared {
    OwnStage stage;
    float sums[kTokens][kWarp];
  };

  /// A warp starts its next stage as soon as it is done with one, even if that is in its next
  /// round.
  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared) {
    OwnStage& stage = shared.stage;
    const int64_t end = min64(piece.width(), piece.first_column() + kChunk);
    const int64_t next_round = piece.first_column() + blockDim.y * OwnStage::kChunks * kChunk;
    if (piece.chunk == threadIdx.y * OwnStage::kChunks) {
      stage.start_weights(piece, piece.first_column());
      wait_for_prior_kernels();
      stage.start_activations(piece, piece.first_column());
    }
    typename OwnStage::Sums sums = {};
#pragma unroll 1
    for (int64_t first = piece.first_column(); first < end; first += OwnStage::kColumns) {
      cp_async_commit();
      cp_async_wait<0>();
      __syncwarp();
      stage.extend_chains(sums);
      __syncwarp();
      const int64_t next =
          first + OwnStage::kColumns < end ? first + OwnStage::kColumns : next_round;
      if (next < piece.width()) {
        stage.start_weights(piece, next);
        stage.start_activations(piece, next);
      }
    }
#pragma unroll
    for (int chain = 0; chain < Tile.lane_chains; ++chain) {
#pragma unroll
      for (int token = 0; token < OwnStage::kLaneTokens; ++token) {
        shared.sums[OwnStage::token_of(token)][OwnStage::chain_of(chain)] = sums[chain][token];
      }
    }
  }
};

template <Tiling Tile>
void multiply_by(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    multiply_split<FloatChunk<typename decltype(type)::Type, Tile>>(call, permutation, epilogue);
  });
}

}  // namespace

void multiply_float_split(const KernelCall& call, const TokenPermutation& permutation,
                          const Epilogue& epilogue) {
  if (permutation.slots == 1) {
    multiply_by<kOneToken>(call, permutation, epilogue);
  } else if (permutation.slots <= kFourTokens.tokens) {
    multiply_by<kFourTokens>(call, permutation, epilogue);
  } else if (permutation.slots <= kEightTokens.tokens) {
    multiply_by<kEightTokens>(call, permutation, epilogue);
  } else {
    multiply_by<kMostTokens>(call, permutation, epilogue);
  }
}

void add_split_float_kernels(Kernels& kernels) {
  add_matmul(kernels, {.name = "float_split",
                       .multiply = multiply_float_split,
                       .max_tokens = kMostTokens.tokens,
                       .token_tiles = {kFourTokens.tokens, kEightTokens.tokens, kMostTokens.tokens},
                       .takes_up = true});
  add_expert_matmul(
      kernels,
      {.name = "float_split", .multiply = multiply_by<kOneToken>, .max_tokens = kFewRoutedTokens});
}

}  // namespace lockstep::cuda
