// Matmuls with few tokens, which are bound by reading the weights. A block of threads has a few
// rows, and each of its warps 32 chains: one chunk of 32 rows, or several chunks of fewer. The
// chunk sums meet in shared memory and are added in order.
//
// A Chunk says how one warp works:
//
// - kTokens: the tokens of a task.
// - kRows: the rows of weights in a task. Chain c has row c % kRows.
// - kWarps: the most warps of a block; and kBlocksPerSm, how many such blocks must fit.
// - kTakesUp: whether it computes a gated matmul in one launch. The lower half of a task's rows
// is then the gate's, and the upper half is the same rows of the up matrix.
// - Shared: a warp's shared memory, with `sums[token][chain]`.
// - sum(piece, shared): fills `sums`. It starts before prior kernels are done, and must wait for
// them.
#pragma once

#include "engine/backends/cuda/kernels/matmul.cuh"

namespace lockstep::cuda {

/// The chunks that a warp has at once.
template <typename Chunk>
inline constexpr int kWarpChunks = kWarp / Chunk::kRows;

/// The rows of the output in one task.
template <typename Chunk>
LOCKSTEP_INLINE int task_rows(const TokenPermutation& permutation) {
  return Chunk::kTakesUp && permutation.up != nullptr ? Chunk::kRows / 2 : Chunk::kRows;
}

/// What one warp works on.
struct Piece {
  __device__ int64_t width() const { return permutation.weight.width; }
  __device__ int64_t first_row() const { return int64_t{panel} * rows; }
  __device__ int64_t first_column() const { return chunk * kChunk; }
  /// The next chunk of a warp that has one at a time. It may lie past the row's end.
  __device__ int next_chunk() const { return chunk + static_cast<int>(blockDim.y); }
  __device__ Line<const float> row_of(int token) const {
    return {activations + token * permutation.x.strides[0], permutation.x.step};
  }

  const TokenPermutation& permutation;
  std::byte* scratch;
  std::byte* matrix;       ///< The weight's data, or an expert's.
  std::byte* activations;  ///< Of the first token.
  int panel;               ///< Of rows.
  int rows;                ///< See task_rows().
  int64_t first_token;
  int tokens;
  int chunk;  ///< The first of this warp's.
};

/// The tokens whose totals one warp keeps.
template <typename Chunk>
inline constexpr int kKeptLines = max64(1, Chunk::kTokens / 8);

template <typename Chunk>
__device__ __forceinline__ void add_chunks(Piece& piece, float (&totals)[1][kKeptLines<Chunk>]) {
  auto* shared = shared_memory<typename Chunk::Shared>();
  const int warp = static_cast<int>(threadIdx.y);
  const int first_line = warp * kKeptLines<Chunk>;
  const unsigned row = Chunk::kRows == kWarp ? threadIdx.x : threadIdx.x % Chunk::kRows;
  const auto at_once = static_cast<int>(blockDim.y) * kWarpChunks<Chunk>;
  const auto chunks = static_cast<int>(ceil_div(piece.width(), kChunk));
  for (int first = 0; first < chunks; first += at_once) {
    piece.chunk = first + warp * kWarpChunks<Chunk>;
    if (piece.chunk < chunks) {
      Chunk::sum(piece, shared[warp]);
    }
    __syncthreads();
    if (first_line < Chunk::kTokens) {
#pragma unroll 4
      for (int chunk = 0; chunk < min(at_once, chunks - first); ++chunk) {
        const auto& sums = shared[chunk / kWarpChunks<Chunk>].sums;
        const unsigned chain = chunk % kWarpChunks<Chunk> * Chunk::kRows + row;
#pragma unroll
        for (int line = 0; line < kKeptLines<Chunk>; ++line) {
          totals[0][line] += sums[first_line + line][chain];
        }
      }
    }
    __syncthreads();
  }
}

/// Each assignment of a routed matmul is a token by itself, so its Chunk must have kTokens == 1.
template <typename Chunk>
__global__ void __launch_bounds__(Chunk::kWarps* kWarp, Chunk::kBlocksPerSm)
    split_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                 const __grid_constant__ Epilogue y, std::byte* scratch) {
  const int64_t tiles = ceil_div(permutation.slots, Chunk::kTokens);
  const bool routed = Chunk::kTokens == 1 && permutation.routed();
  for_each_task_without_waiting(tasks, [&](int64_t task) {
    const int64_t first_token = task % tiles * Chunk::kTokens;
    if (routed) {
      wait_for_prior_kernels();
    }
    Piece piece{permutation,
                scratch,
                routed ? permutation.matrix_of(first_token) : permutation.weight.data,
                permutation.x.row<float>(first_token).data,
                static_cast<int>(task / tiles),
                task_rows<Chunk>(permutation),
                first_token,
                static_cast<int>(min64(Chunk::kTokens, permutation.slots - first_token))};
    float totals[1][kKeptLines<Chunk>] = {};
    add_chunks<Chunk>(piece, totals);

    wait_for_prior_kernels();
    const int first_line = static_cast<int>(threadIdx.y) * kKeptLines<Chunk>;
    // The lanes past the task's rows get a row that is outside the output.
    const bool has_row = piece.rows == kWarp || threadIdx.x < piece.rows;
    const auto coordinates = [&](int line) {
      return make_longlong2(first_token + first_line + line, has_row
                                                                 ? piece.first_row() + threadIdx.x
                                                                 : permutation.weight.shape[0]);
    };
    if (first_line >= piece.tokens) {
      return;
    }
    if (piece.rows < Chunk::kRows) {
#pragma unroll
      for (float& total : totals[0]) {
        total = gate(total, __shfl_xor_sync(kAllLanes, total, Chunk::kRows / 2));
      }
    }
    if constexpr (Chunk::kTokens == 1) {
      y.store(permutation, totals, coordinates);
    } else {
      y.store(totals, coordinates);
    }
  });
}

template <typename Chunk>
void multiply_split(const KernelCall& call, const TokenPermutation& permutation,
                    const Epilogue& epilogue) {
  static_assert(Chunk::kTokens <= Chunk::kWarps * kKeptLines<Chunk>);
  static_assert(Chunk::kWarps * sizeof(typename Chunk::Shared) <= kMostSharedBytes);
  LOCKSTEP_ASSERT(Chunk::kTokens == 1 || !permutation.routed());
  const int64_t pieces = ceil_div(permutation.weight.width, kWarpChunks<Chunk> * kChunk);
  const int64_t rounds = ceil_div(pieces, Chunk::kWarps);
  const int64_t warps = max64(ceil_div(pieces, rounds), Chunk::kTokens / kKeptLines<Chunk>);
  const int64_t tasks = ceil_div(permutation.weight.shape[0], task_rows<Chunk>(permutation)) *
                        ceil_div(permutation.slots, Chunk::kTokens);
  launch(call, split_kernel<Chunk>,
         {tasks, dim3(kWarp, warps), warps * sizeof(typename Chunk::Shared)}, permutation, epilogue,
         call.scratch);
}

}  // namespace lockstep::cuda
