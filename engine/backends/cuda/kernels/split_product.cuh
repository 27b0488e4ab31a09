// Products with few tokens, which are bound by reading the weights. A block of threads has 32 rows
// and each of its warps a chunk; the chunk sums meet in shared memory and are added in order.
//
// A Chunk says how one warp works:
//
// - kTokens: the tokens of a task.
// - kWarps: the most warps of a block; and kBlocksPerProcessor, how many such blocks must fit.
// - Shared: a warp's shared memory, with `sums[token][row]`.
// - sum(piece, shared): fills those. It starts before earlier kernels are done, and awaits them.
#pragma once

#include "engine/backends/cuda/kernels/products.cuh"

namespace lockstep::cuda {

/// What one warp works on.
struct Piece {
  __device__ int64_t width() const { return lineup.weight.width; }
  __device__ int64_t first_row() const { return int64_t{panel} * kPanelRows; }
  __device__ int64_t first_column() const { return chunk * kChunk; }
  /// This warp's next chunk, which may lie past the row's end.
  __device__ int next_chunk() const { return chunk + static_cast<int>(blockDim.y); }
  __device__ Line<const float> row_of(int token) const {
    return {activations + token * lineup.x.strides[0], lineup.x.step};
  }

  const Lineup& lineup;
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

/// Each assignment of a routed product is a token by itself, so its Chunk must have one.
template <typename Chunk>
__global__ void __launch_bounds__(Chunk::kWarps* kWarp, Chunk::kBlocksPerProcessor)
    split_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                 const __grid_constant__ Outlet y, std::byte* scratch) {
  const int64_t tiles = ceil_div(lineup.places, Chunk::kTokens);
  const bool routed = Chunk::kTokens == 1 && lineup.routed();
  for_each_task_early(tasks, [&](int64_t task) {
    const int64_t first_token = task % tiles * Chunk::kTokens;
    if (routed) {
      await_earlier_kernels();
    }
    Piece piece{lineup,
                scratch,
                routed ? lineup.matrix_of(first_token) : lineup.weight.data,
                lineup.x.row<float>(first_token).data,
                static_cast<int>(task / tiles),
                first_token,
                static_cast<int>(min64(Chunk::kTokens, lineup.places - first_token))};
    float totals[1][kKeptLines<Chunk>] = {};
    add_chunks<Chunk>(piece, totals);

    await_earlier_kernels();
    const int first_line = static_cast<int>(threadIdx.y) * kKeptLines<Chunk>;
    const auto place = [&](int line) {
      return make_longlong2(first_token + first_line + line, piece.first_row() + threadIdx.x);
    };
    if (first_line >= piece.tokens) {
      return;
    }
    if constexpr (Chunk::kTokens == 1) {
      y.store(lineup, totals, place);
    } else {
      y.store(totals, place);
    }
  });
}

template <typename Chunk>
void multiply_split(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  static_assert(Chunk::kWarps * sizeof(typename Chunk::Shared) <= kMostSharedBytes);
  LOCKSTEP_ASSERT(Chunk::kTokens == 1 || !lineup.routed());
  const int64_t chunks = ceil_div(lineup.weight.width, kChunk);
  const int64_t rounds = ceil_div(chunks, Chunk::kWarps);
  const int64_t warps = max64(ceil_div(chunks, rounds), Chunk::kTokens / kKeptLines<Chunk>);
  const int64_t tasks =
      ceil_div(lineup.weight.shape[0], kPanelRows) * ceil_div(lineup.places, Chunk::kTokens);
  launch(call, split_kernel<Chunk>,
         {tasks, dim3(kWarp, warps), warps * sizeof(typename Chunk::Shared)}, lineup, outlet,
         call.scratch);
}

}  // namespace lockstep::cuda
