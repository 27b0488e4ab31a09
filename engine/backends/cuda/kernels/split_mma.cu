// Quantised weights times a few tokens, on the tensor cores. No two warps need the same operands,
// so each reads its own straight into fragments.
#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/chunk_panels.cuh"
#include "engine/backends/cuda/kernels/fragments.cuh"
#include "engine/backends/cuda/kernels/split_product.cuh"

namespace lockstep::cuda {
namespace {

/// Tiles leave most of a card idle at such counts, and take as long for 65 tokens as for 128.
constexpr int64_t kMostTokens = int64_t{4} * kPanelRows;

template <typename Block, int Octets>
struct MmaChunk {
  static constexpr int kTokens = Octets * kOctet;
  static constexpr int kWarps = 16;
  static constexpr int kBlocksPerProcessor = Octets == 1 && Block::kGroups == 1 ? 2 : 1;

  struct Shared {
    float sums[kTokens][kPanelRows + 4];  ///< The padding spreads a Patch over the banks.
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
    await_earlier_kernels();

    const auto* x =
        reinterpret_cast<const ActivationPanel<Block::kOffsets>*>(piece.scratch) +
        (piece.first_token / kPanelRows * piece.width() + piece.first_column()) / kBlockSize;
    const int groups = Block::kGroups > 1 ? kChunkBlocks : panels.count;
    Patch<Octets> sums = {};
#pragma unroll 4
    for (int group = 0; group < groups; ++group) {
      GroupWeights<Block, InGlobal>(panels.first[group / Block::kGroups], group % Block::kGroups)
          .template add<Octets>(x[group], sums);
    }
#pragma unroll
    for (int i = 0; i < 8 * Octets; ++i) {
      const int2 at = token_and_row<Octets>(i);
      shared.sums[at.x][at.y] = sums[i / (2 * Octets)][i % (2 * Octets)];
    }
  }
};

template <int Octets>
void multiply_by(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  fill_activation_panels(call, lineup, outlet, int64_t{Octets} * kOctet);
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    multiply_split<MmaChunk<typename decltype(type)::Type, Octets>>(call, lineup, outlet);
  });
}

/// Only a whole panel of tokens is ever followed by another tile.
void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  if (lineup.places <= kOctet) {
    multiply_by<1>(call, lineup, outlet);
  } else if (lineup.places <= int64_t{2} * kOctet) {
    multiply_by<2>(call, lineup, outlet);
  } else {
    multiply_by<4>(call, lineup, outlet);
  }
}

}  // namespace

void add_split_mma_kernels(Kernels& kernels) {
  add_product(kernels, {.name = "mma_split",
                        .quantised = true,
                        .multiply = multiply,
                        .scratch = activation_panel_bytes,
                        .max_tokens = kMostTokens,
                        .token_tiles = {kOctet, int64_t{2} * kOctet, kPanelRows}});
}

}  // namespace lockstep::cuda
