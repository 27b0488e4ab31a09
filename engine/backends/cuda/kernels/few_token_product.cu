// Products with few tokens, which are bound by reading the weights. A lane has a row and a warp has
// a chunk; the chunk sums meet in shared memory and are added in order.
#include "engine/backends/cuda/kernels/integers.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"

namespace lockstep::cuda {
namespace {

/// What one warp works on.
struct Piece {
  const View& weight;
  const View& x;
  int64_t first_row;
  int64_t first_token;
  int tokens;
  int64_t first_column;
};

using ChunkSums = float[kFewTokens][kWarp];

/// dp4a on a chunk of weights that stays in registers. Each warp quantises its own activations,
/// which costs less than a launch would. With one token nothing is held unpacked, which halves the
/// registers.
template <typename Block, int Tokens>
struct QuantisedChunk {
  static constexpr int kTokens = Tokens;
  static constexpr int kWarps = 16;
  static constexpr int kPieces = Panel<Block>::kPieces;
  static constexpr int kBlocksPerProcessor = kPieces == 1 && Tokens == 1 ? 2 : 1;

  struct Shared {
    uint4 quants[kChunkBlocks][2];
    float scales[kChunkBlocks];
  };

  static __device__ __forceinline__ int32_t dot(const uint4 (&weights)[kPieces],
                                                const uint4 (&x)[2]) {
    int32_t sum = dot_start<Block>();
#pragma unroll
    for (const auto word : {&uint4::x, &uint4::y, &uint4::z, &uint4::w}) {
      uint32_t words[kPieces];
      for (int piece = 0; piece < kPieces; ++piece) {
        words[piece] = weights[piece].*word;
      }
      for (int half = 0; half < 2; ++half) {
        sum = __dp4a(static_cast<int32_t>(signed_weights(words, half)),
                     static_cast<int32_t>(x[half].*word), sum);
      }
    }
    return sum;
  }

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared, ChunkSums& sums) {
    const int lane = static_cast<int>(threadIdx.x);
    const int64_t row_blocks = piece.weight.width / kBlockSize;
    const int64_t first_block = piece.first_column / kBlockSize;
    const auto blocks = static_cast<int>(smaller(kChunkBlocks, row_blocks - first_block));
    const auto* panels = reinterpret_cast<const Panel<Block>*>(piece.weight.data) +
                         piece.first_row / kPanelRows * row_blocks + first_block;

    // A short chunk reads its last block again; the activations there are zeros, and are left out.
    uint4 weights[kChunkBlocks][kPieces];
    Half scales[kChunkBlocks];
#pragma unroll
    for (int b = 0; b < kChunkBlocks; ++b) {
      const Panel<Block>& panel = panels[min(b, blocks - 1)];
      for (int p = 0; p < kPieces; ++p) {
        weights[b][p] = __ldcs(reinterpret_cast<const uint4*>(panel.quants[p][lane]));
      }
      scales[b] = panel.scales[Panel<Block>::scale_slot(lane)];
    }

#pragma unroll 1
    for (int token = 0; token < (Tokens == 1 ? 1 : piece.tokens); ++token) {
      const QuantisedQuarter quarter = quantise_quarter(
          piece.x.row<const float>(piece.first_token + token),
          piece.first_column + int64_t{lane} * kValuesPerLane, lane / kLanesPerBlock < blocks);
      reinterpret_cast<uint2*>(shared.quants)[lane] = quarter.quants;
      if (lane % kLanesPerBlock == 0) {
        shared.scales[lane / kLanesPerBlock] = quarter.scale;
      }
      __syncwarp();
      float chunk = 0;
#pragma unroll
      for (int b = 0; b < kChunkBlocks; ++b) {
        const float next = add_block<Block>(dot(weights[b], shared.quants[b]), widen(scales[b]),
                                            shared.scales[b], chunk);
        chunk = b < blocks ? next : chunk;
      }
      sums[token][lane] = chunk;
      __syncwarp();
    }
  }
};

/// Row-major weights are read along their rows and turned in shared memory, 32 columns at a time.
/// Zeros past a row's end can only turn a chunk's -0 into +0, which the total would do anyway.
template <typename Element>
struct FloatChunk {
  static constexpr int kTokens = kFewTokens;
  static constexpr int kWarps = 8;
  static constexpr int kBlocksPerProcessor = 2;

  struct Shared {
    float weights[kWarp][kWarp + 1];
  };

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared, ChunkSums& sums) {
    const int lane = static_cast<int>(threadIdx.x);
    const int64_t end = smaller(piece.weight.width, piece.first_column + kChunk);
    for (int token = 0; token < piece.tokens; ++token) {
      sums[token][lane] = 0;
    }
    for (int64_t first = piece.first_column; first < end; first += kWarp) {
      const int64_t column = first + lane;
#pragma unroll
      for (int row = 0; row < kWarp; ++row) {
        const bool inside = column < end && piece.first_row + row < piece.weight.shape[0];
        shared.weights[row][lane] =
            inside ? matrix_value<Element>(piece.weight, piece.first_row + row, column) : 0;
      }
      __syncwarp();
      for (int token = 0; token < piece.tokens; ++token) {
        const float x =
            column < end ? piece.x.at<const float>(piece.first_token + token, column) : 0;
        float chunk = sums[token][lane];
#pragma unroll
        for (int k = 0; k < kWarp; ++k) {
          chunk = math::fused(__shfl_sync(kAllLanes, x, k), shared.weights[lane][k], chunk);
        }
        sums[token][lane] = chunk;
      }
      __syncwarp();
    }
  }
};

/// A task is 32 rows by up to Chunk::kTokens tokens. Warp t keeps the totals of token t.
template <typename Chunk>
__global__ void __launch_bounds__(Chunk::kWarps* kWarp, Chunk::kBlocksPerProcessor)
    few_token_kernel(int64_t tasks, const __grid_constant__ View weight,
                     const __grid_constant__ View x, const __grid_constant__ Outlet y) {
  __shared__ typename Chunk::Shared shared[Chunk::kWarps];
  __shared__ ChunkSums sums[Chunk::kWarps];
  const int64_t panels = ceil_div(weight.shape[0], kPanelRows);
  const int warp = static_cast<int>(threadIdx.y);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_token = task / panels * Chunk::kTokens;
    Piece piece{weight, x, task % panels * kPanelRows, first_token,
                static_cast<int>(smaller(Chunk::kTokens, x.shape[0] - first_token))};
    float total = 0;
    for (int64_t first = 0; first < weight.width; first += blockDim.y * kChunk) {
      piece.first_column = first + warp * kChunk;
      if (piece.first_column < weight.width) {
        Chunk::sum(piece, shared[warp], sums[warp]);
      }
      __syncthreads();
      const int64_t chunks =
          warp < piece.tokens ? smaller(blockDim.y, ceil_div(weight.width - first, kChunk)) : 0;
      for (int chunk = 0; chunk < chunks; ++chunk) {
        total += sums[chunk][warp][threadIdx.x];
      }
      __syncthreads();
    }
    if (warp < piece.tokens) {
      float totals[1][1] = {{total}};
      y.store(totals, [&](int /*i*/) {
        return make_longlong2(first_token + warp, piece.first_row + threadIdx.x);
      });
    }
  });
}

template <typename Chunk>
void multiply(const KernelCall& call, const Outlet& outlet) {
  static_assert(Chunk::kWarps >= Chunk::kTokens);
  const Shape& weight = call.inputs[0].shape;
  const int64_t chunks = ceil_div(weight.width(), kChunk);
  const int64_t rounds = ceil_div(chunks, Chunk::kWarps);
  const int64_t warps = larger(ceil_div(chunks, rounds), smaller(call.tokens, Chunk::kTokens));
  launch(
      call, few_token_kernel<Chunk>,
      {ceil_div(weight[0], kPanelRows) * ceil_div(call.tokens, Chunk::kTokens), dim3(kWarp, warps)},
      View(call.inputs[0]), View(call.inputs[1]), outlet);
}

void multiply_floats(const KernelCall& call, const Outlet& outlet) {
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    multiply<FloatChunk<typename decltype(type)::Type>>(call, outlet);
  });
}

template <int Tokens>
void add_quantised_kernels(Kernels& kernels, const char* method) {
  const auto add = [&](DType dtype, Multiply run) {
    Kernel kernel = quantised_product_kernel(dtype, method);
    kernel.max_tokens = Tokens;
    add_product(kernels, std::move(kernel), run);
  };
  add(DType::kQ8, multiply<QuantisedChunk<BlockQ8, Tokens>>);
  add(DType::kQ4, multiply<QuantisedChunk<BlockQ4, Tokens>>);
}

}  // namespace

void add_few_token_product_kernels(Kernels& kernels) {
  add_quantised_kernels<1>(kernels, "dp4a_single");
  add_quantised_kernels<kFewTokens>(kernels, "dp4a");
  add_product(kernels,
              {.name = "matmul_float_rows", .accepts = has_float_weights, .max_tokens = kFewTokens},
              multiply_floats);
}

}  // namespace lockstep::cuda
