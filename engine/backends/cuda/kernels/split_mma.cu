// Quantised weights times a few tokens, on the tensor cores. No two warps need the same operands,
// so each reads its own straight into fragments.
#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/chunk_panels.cuh"
#include "engine/backends/cuda/kernels/fragments.cuh"
#include "engine/backends/cuda/kernels/split_matmul.cuh"

namespace lockstep::cuda {
namespace {

/// Up to this count the tiled kernel leaves most of a GPU idle, and takes as long for 65 tokens as
/// for 128.
constexpr int64_t kMostTokens = int64_t{4} * kPanelRows;

template <typename Block, int N8Tiles>
struct MmaChunk {
  static constexpr int kTokens = N8Tiles * kMmaTokens;
  static constexpr int kRows = kPanelRows;
  static constexpr int kWarps = 16;
  static constexpr int kBlocksPerSm = N8Tiles == 1 && Block::kGroups == 1 ? 2 : 1;
  static constexpr bool kTakesUp = false;

  struct Shared {
    float sums[kTokens][kPanelRows + 4];  ///< The padding spreads a fragment over the banks.
  };

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared) {
    const auto blocks =
        static_cast<int>(static_cast<uint64_t>(piece.width()) / kBlockValues<Block>);
    const std::byte* rows = piece.matrix + int64_t{piece.panel} * blocks * sizeof(Panel<Block>);
    const ChunkPanels<Block> panels(rows, blocks, piece.chunk);
    if (piece.chunk == threadIdx.y) {
      panels.prefetch();
    }
    ChunkPanels<Block>(rows, blocks, piece.next_chunk()).prefetch();
    wait_for_prior_kernels();

    const auto* x =
        reinterpret_cast<const ActivationPanel<Block::kOffsets>*>(piece.scratch) +
        (piece.first_token / kPanelRows * piece.width() + piece.first_column()) / kBlockSize;
    const int groups = Block::kGroups > 1 ? kChunkBlocks : panels.count;
    AccumulatorFragment<N8Tiles> sums = {};
#pragma unroll 4
    for (int group = 0; group < groups; ++group) {
      GroupWeights<Block, InGlobal>(panels.first[group / Block::kGroups], group % Block::kGroups)
          .template add<N8Tiles>(x[group], sums);
    }
#pragma unroll
    for (int i = 0; i < 8 * N8Tiles; ++i) {
      const int2 at = token_and_row<N8Tiles>(i);
      shared.sums[at.x][at.y] = sums[i / (2 * N8Tiles)][i % (2 * N8Tiles)];
    }
  }
};

template <int N8Tiles>
void multiply_by(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  fill_activation_panels(call, permutation, epilogue, int64_t{N8Tiles} * kMmaTokens);
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    multiply_split<MmaChunk<typename decltype(type)::Type, N8Tiles>>(call, permutation, epilogue);
  });
}

/// Only a whole panel of tokens is ever followed by another tile.
void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  if (permutation.slots <= kMmaTokens) {
    multiply_by<1>(call, permutation, epilogue);
  } else if (permutation.slots <= int64_t{2} * kMmaTokens) {
    multiply_by<2>(call, permutation, epilogue);
  } else {
    multiply_by<4>(call, permutation, epilogue);
  }
}

}  // namespace

void add_split_mma_kernels(Kernels& kernels) {
  add_matmul(kernels, {.name = "mma_split",
                       .downcast = Downcast::kInt8Activations,
                       .multiply = multiply,
                       .scratch = activation_panel_bytes,
                       .max_tokens = kMostTokens,
                       .token_tiles = {kMmaTokens, int64_t{2} * kMmaTokens, kPanelRows}});
}

}  // namespace lockstep::cuda
