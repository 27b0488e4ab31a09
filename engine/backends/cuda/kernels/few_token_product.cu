// Products with few tokens, which are bound by reading the weights. A lane has a row and a warp has
// a chunk; the chunk sums meet in shared memory and are added in order.
#include "engine/backends/cuda/kernels/integers.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"

namespace lockstep::cuda {
namespace {

/// What one warp works on.
struct Piece {
  const View& weight;
  std::byte* matrix;       ///< The weight's data, or an expert's.
  std::byte* activations;  ///< Of the first token.
  const View& x;
  int64_t first_row;
  int tokens;
  int64_t first_column;

  __device__ Line<const float> row_of(int token) const {
    return {activations + token * x.strides[0], x.step};
  }
};

using ChunkSums = float[kFewTokens][kWarp];

/// One row's block, in registers.
template <typename Block>
struct HeldBlock : RowReader {
  __device__ __forceinline__ void load(const Panel<Block>& panel, int lane) {
#pragma unroll
    for (int piece = 0; piece < kPieces<Block>; ++piece) {
      pieces[piece] = __ldcs(reinterpret_cast<const uint4*>(panel.quants[piece][lane]));
    }
#pragma unroll
    for (int index = 0; index < kDetails<Block>; ++index) {
      details[index] = panel.details(index)[PanelLayout::slot(lane)];
    }
#pragma unroll
    for (int index = 0; index < kScales<Block>; ++index) {
      scales[index] = panel.scales(index)[PanelLayout::slot(lane)];
    }
  }

  static LOCKSTEP_INLINE uint32_t word_of(uint4 piece, int word) {
    return word < 2 ? (word == 0 ? piece.x : piece.y) : (word == 2 ? piece.z : piece.w);
  }

  LOCKSTEP_INLINE uint32_t quants(int piece, int word) const {
    return word_of(pieces[piece], word);
  }
  LOCKSTEP_INLINE uint32_t detail(int index) const {
    return details[index];
  }
  LOCKSTEP_INLINE float scale(int index) const {
    return widen(scales[index]);
  }
  LOCKSTEP_INLINE uint32_t scale_bits(int index) const {
    return scales[index].bits;
  }

  uint4 pieces[kPieces<Block>];
  uint32_t details[larger(kDetails<Block>, 1)];
  Half scales[kScales<Block>];
};

/// dp4a on a chunk of weights that stays in registers. Each warp quantises its own activations,
/// which costs less than a launch would. With one token nothing is held unpacked, which halves the
/// registers.
template <typename Block, int Tokens>
struct QuantisedChunk {
  static constexpr int kTokens = Tokens;
  static constexpr int kWarps = 16;
  static constexpr int kBlocks = kChunkBlocks / Block::kGroups;
  static constexpr int kBlocksPerProcessor =
      kBlocks * sizeof(Block) <= 144 && !Block::kTabled && Tokens == 1 ? 2 : 1;

  struct Shared {
    uint4 quants[kChunkBlocks][2];
    float factors[1 + Block::kOffsets][kChunkBlocks];
  };

  /// Group `index` of the chunk.
  static __device__ __forceinline__ float step(float sum, const HeldBlock<Block>& block,
                                               const Shared& x, int index) {
    const int group = index % Block::kGroups;
    int32_t dots[2] = {dot_start<Block>(), dot_start<Block>()};
#pragma unroll
    for (int quad = 0; quad < kBlockSize / 4; ++quad) {
      const int half = quad % 2;
      int32_t& dot = dots[half % kGroupParts<Block>];
      dot = __dp4a(static_cast<int32_t>(signed_weights<Block>(block, group, half, quad / 2)),
                   static_cast<int32_t>(block.word_of(x.quants[index][half], quad / 2)), dot);
    }
    GroupOperand<float> operand{{dot_value<Block>(dots[0]), dot_value<Block>(dots[1])},
                                x.factors[0][index]};
    for (int part = 0; part < Block::kOffsets; ++part) {
      operand.sums[part] = x.factors[1 + part][index];
    }
    return add_group<Block>(sum, Block::factors(block, group), operand);
  }

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared, ChunkSums& sums) {
    const int lane = static_cast<int>(threadIdx.x);
    const int64_t row_blocks = piece.weight.width / kBlockValues<Block>;
    const int64_t first_block = piece.first_column / kBlockValues<Block>;
    const int blocks =
        kBlocks == 1 ? 1 : static_cast<int>(smaller(kBlocks, row_blocks - first_block));
    const auto* panels = reinterpret_cast<const Panel<Block>*>(piece.matrix) +
                         piece.first_row / kPanelRows * row_blocks + first_block;

    // A short chunk reads its last block again; the activations there are zeros, and are left out.
    HeldBlock<Block> held[kBlocks];
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      held[b].load(panels[min(b, blocks - 1)], lane);
    }

#pragma unroll 1
    for (int token = 0; token < (Tokens == 1 ? 1 : piece.tokens); ++token) {
      const QuantisedQuarter quarter = quantise_quarter<Block::kOffsets>(
          piece.row_of(token), piece.first_column + int64_t{lane} * kValuesPerLane,
          lane / kLanesPerBlock < blocks * Block::kGroups);
      reinterpret_cast<uint2*>(shared.quants)[lane] = quarter.quants;
      for (int index = 0; index <= Block::kOffsets && lane % kLanesPerBlock == 0; ++index) {
        shared.factors[index][lane / kLanesPerBlock] = quarter.factors[index];
      }
      __syncwarp();
      float chunk = 0;
#pragma unroll
      for (int index = 0; index < kChunkBlocks; ++index) {
        const float next = step(chunk, held[index / Block::kGroups], shared, index);
        chunk = index / Block::kGroups < blocks ? next : chunk;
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
        const Line<const Element> line{
            piece.matrix + (piece.first_row + row) * piece.weight.strides[0], piece.weight.step};
        shared.weights[row][lane] = inside ? widen(line[column]) : 0;
      }
      __syncwarp();
      for (int token = 0; token < piece.tokens; ++token) {
        const float x = column < end ? piece.row_of(token)[column] : 0;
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
/// Each assignment of a routed product is a token by itself.
template <typename Chunk, bool Routed>
__global__ void __launch_bounds__(Chunk::kWarps* kWarp, Chunk::kBlocksPerProcessor)
    few_token_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                     const __grid_constant__ Outlet y) {
  const View& weight = lineup.weight;
  constexpr int kTile = Routed ? 1 : Chunk::kTokens;
  __shared__ typename Chunk::Shared shared[Chunk::kWarps];
  __shared__ ChunkSums sums[Chunk::kWarps];
  const int64_t panels = ceil_div(weight.shape[0], kPanelRows);
  const int warp = static_cast<int>(threadIdx.y);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_token = task / panels * kTile;
    Piece piece{weight,
                Routed ? lineup.matrix_of(first_token) : weight.data,
                Routed ? lineup.x.row<float>(first_token).data
                       : lineup.x.data + first_token * lineup.x.strides[0],
                lineup.x,
                task % panels * kPanelRows,
                static_cast<int>(smaller(kTile, lineup.places - first_token))};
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
      const auto place = [&](int /*i*/) {
        return make_longlong2(first_token + warp, piece.first_row + threadIdx.x);
      };
      Routed ? lineup.scatter(totals, place) : y.store(totals, place);
    }
  });
}

template <typename Chunk, bool Routed>
void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  static_assert(Chunk::kWarps >= Chunk::kTokens);
  const int64_t tile = Routed ? 1 : Chunk::kTokens;
  const int64_t chunks = ceil_div(lineup.weight.width, kChunk);
  const int64_t rounds = ceil_div(chunks, Chunk::kWarps);
  const int64_t warps = larger(ceil_div(chunks, rounds), smaller(lineup.places, tile));
  const int64_t tasks =
      ceil_div(lineup.weight.shape[0], kPanelRows) * ceil_div(lineup.places, tile);
  launch(call, few_token_kernel<Chunk, Routed>, {tasks, dim3(kWarp, warps)}, lineup, outlet);
}

template <bool Routed>
void multiply_floats(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    multiply<FloatChunk<typename decltype(type)::Type>, Routed>(call, lineup, outlet);
  });
}

template <int Tokens, bool Routed = false>
void multiply_quantised(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    multiply<QuantisedChunk<typename decltype(type)::Type, Tokens>, Routed>(call, lineup, outlet);
  });
}

}  // namespace

void add_few_token_product_kernels(Kernels& kernels) {
  add_product(kernels, {"dp4a_single", true, multiply_quantised<1>, nullptr, 1});
  add_product(kernels, {"dp4a", true, multiply_quantised<kFewTokens>, nullptr, kFewTokens});
  add_expert_product(kernels, {"dp4a", true, multiply_quantised<1, true>, nullptr, kFewTokens});
  add_product(kernels, {"float_rows", false, multiply_floats<false>, nullptr, kFewTokens});
  add_expert_product(kernels, {"float_rows", false, multiply_floats<true>, nullptr, kFewTokens});
}

}  // namespace lockstep::cuda
