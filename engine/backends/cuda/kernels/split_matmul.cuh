// Matmuls with few tokens, which are bound by reading the weights. A block of threads has 32 rows
// and each of its warps a chunk; the chunk sums meet in shared memory and are added in order.
//
// A Chunk says how one warp works:
//
// - kTokens: the tokens of a task.
// - kWarps: the most warps of a block; and kBlocksPerSm, how many such blocks must fit.
// - Shared: a warp's shared memory, with `sums[token][row]`.
// - sum(piece, shared): fills `sums`. It starts before prior kernels are done, and must wait for
// them.
#pragma once

#include "engine/backends/cuda/kernels/matmul.cuh"

namespace lockstep::cuda {

/// What one warp works on.
struct Piece {
  __device__ int64_t width() const { return permutation.weight.width; }
  __device__ int64_t first_row() const { return int64_t{panel} * kPanelRows; }
  __device__ int64_t first_column() const { return chunk * kChunk; }
  /// This warp's next chunk, which may lie past the row's end.
  __device__ int next_chunk() const { return chunk + static_cast<int>(blockDim.y); }
  __device__ Line<const float> row_of(int token) const {
    return {activations + token * permutation.x.strides[0], permutation.x.step};
  }

  const TokenPermutation& permutation;
  std::byte* scratch;
  std::byte* matrix;       ///< The weight's data, or an expert's.
  std::byte* activations;  ///< Of the first token.
  int panel;               ///< Of rows.
  int64_t first_token;
  int tokens;
  int chunk;
};

/// The tokens whose totals one warp keeps.
template <typename Chunk>
inline constexpr int kKeptLines = max64(1, Chunk::kTokens / 8);

template <typename Chunk>
__device__ __forceinline__ void add_chunks(Piece& piece, float (&totals)[1][kKeptLines<Chunk>]) {
  auto* shared = shared_memory<typename Chunk::Shared>();
  const int warp = static_cast<int>(threadIdx.y);
  const int first_line = warp * kKeptLines<Chunk>;
  const auto warps = static_cast<int>(blockDim.y);
  const auto chunks = static_cast<int>(ceil_div(piece.width(), kChunk));
  for (int first = 0; first < chunks; first += warps) {
    piece.chunk = first + warp;
    if (piece.chunk < chunks) {
      Chunk::sum(piece, shared[warp]);
    }
    __syncthreads();
    if (first_line < Chunk::kTokens) {
#pragma unroll 4
      for (int chunk = 0; chunk < min(warps, chunks - first); ++chunk) {
#pragma unroll
        for (int line = 0; line < kKeptLines<Chunk>; ++line) {
          totals[0][line] += shared[chunk].sums[first_line + line][threadIdx.x];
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
                first_token,
                static_cast<int>(min64(Chunk::kTokens, permutation.slots - first_token))};
    float totals[1][kKeptLines<Chunk>] = {};
    add_chunks<Chunk>(piece, totals);

    wait_for_prior_kernels();
    const int first_line = static_cast<int>(threadIdx.y) * kKeptLines<Chunk>;
    const auto coordinates = [&](int line) {
      return make_longlong2(first_token + first_line + line, piece.first_row() + threadIdx.x);
    };
    if (first_line >= piece.tokens) {
      return;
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
  static_assert(Chunk::kWarps * sizeof(typename Chunk::Shared) <= kMostSharedBytes);
  LOCKSTEP_ASSERT(Chunk::kTokens == 1 || !permutation.routed());
  const int64_t chunks = ceil_div(permutation.weight.width, kChunk);
  const int64_t rounds = ceil_div(chunks, Chunk::kWarps);
  const int64_t warps = max64(ceil_div(chunks, rounds), Chunk::kTokens / kKeptLines<Chunk>);
  const int64_t tasks = ceil_div(permutation.weight.shape[0], kPanelRows) *
                        ceil_div(permutation.slots, Chunk::kTokens);
  launch(call, split_kernel<Chunk>,
         {tasks, dim3(kWarp, warps), warps * sizeof(typename Chunk::Shared)}, permutation, epilogue,
         call.scratch);
}

}  // namespace lockstep::cuda
