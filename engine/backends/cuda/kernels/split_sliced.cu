// Q16 weights times a few tokens, or on a card without wgmma times any number. An mma takes the
// high and the low slices of eight tokens as its 16 rows, and a panel of weights as its columns.
#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"
#include "engine/backends/cuda/kernels/split_matmul.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kRowsPerPanel = SlicedLayout::kRows;
constexpr int kBlocks = BlockQ16::kChunkBlocks;

/// Lane 4g + t has piece t of row or token g.
struct Slices {
  /// `pieces` are those of a SlicedPanel.
  static __device__ __forceinline__ const uint4* own_of(const void* pieces) {
    const unsigned piece = threadIdx.x % 4 * kRowsPerPanel + threadIdx.x / 4;
    return static_cast<const uint4*>(pieces) + piece;
  }

  uint4 high;
  uint4 low;
};

/// Lane 4g + t has token g and rows 2t and 2t + 1: first the high slices' sums, and then the mixed.
__device__ __forceinline__ void add_block(Four<int32_t>& dots, const Slices& x, const Slices& w) {
  dots = mma_s8(uint4{x.high.x, x.low.x, x.high.y, x.low.y}, uint2{w.high.x, w.high.y}, dots);
  dots = mma_s8(uint4{x.high.z, x.low.z, x.high.w, x.low.w}, uint2{w.high.z, w.high.w}, dots);
  dots = mma_s8(uint4{0, x.high.x, 0, x.high.y}, uint2{w.low.x, w.low.y}, dots);
  dots = mma_s8(uint4{0, x.high.z, 0, x.high.w}, uint2{w.low.z, w.low.w}, dots);
}

template <int Rows, int Tokens, int Warps, int BlocksPerSm>
struct SlicedChunk {
  static constexpr int kTokens = Tokens;
  static constexpr int kRows = Rows;
  static constexpr int kWarps = Warps;
  static constexpr int kBlocksPerSm = BlocksPerSm;
  static constexpr bool kTakesUp = true;
  static constexpr int kPanels = Rows / kRowsPerPanel;
  static constexpr int kTiles = ceil_div(Tokens, 8);
  /// Whether all of a chunk's weights are on their way to registers before the activations exist.
  static constexpr bool kLoadsAhead = Rows < kWarp;

  struct Shared {
    uint4 x[2][kBlocks][BlockQ16::kSlicePieces];  ///< Of one token, which a warp slices itself.
    float sums[kTokens][kWarp];
  };

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared) {
    const auto blocks = static_cast<int>(static_cast<uint64_t>(piece.width()) / BlockQ16::kValues);
#pragma unroll 1
    for (int own = 0; own < kWarp / Rows; ++own) {
      if (const int first = (piece.chunk + own) * kBlocks; first < blocks) {
        sum_chunk(piece, blocks, first, shared, own * Rows);
      }
    }
  }

 private:
  static __device__ __forceinline__ const SlicedPanel* row_of(const Piece& piece, int blocks,
                                                              int panel) {
    const int own_panels = piece.rows / kRowsPerPanel;
    const bool is_up = panel >= own_panels;
    const int64_t index = int64_t{piece.panel} * own_panels + panel - (is_up ? own_panels : 0);
    return reinterpret_cast<const SlicedPanel*>(is_up ? piece.permutation.up : piece.matrix) +
           index * blocks;
  }

  static __device__ __forceinline__ Slices load_weights(const SlicedPanel* panel, bool exists) {
    const uint4* own = Slices::own_of(panel);
    return exists ? Slices{__ldcs(own), __ldcs(own + kWarp)} : Slices{};
  }

  /// Gives the scale.
  static __device__ __forceinline__ float slice_token(const Piece& piece, int first_block,
                                                      Shared& shared) {
    const int64_t first =
        int64_t{first_block} * BlockQ16::kValues + int64_t{threadIdx.x} * kValuesPerLane;
    const SlicedValues sliced = slice_values(piece.row_of(0), first, first < piece.width());
    __syncwarp();
    for (int slice = 0; slice < 2; ++slice) {
      reinterpret_cast<uint2*>(shared.x[slice])[threadIdx.x] = sliced.slices[slice];
    }
    __syncwarp();
    return sliced.scale;
  }

  static __device__ __forceinline__ void sum_chunk(const Piece& piece, int blocks, int first,
                                                   Shared& shared, int first_chain) {
    const int count = min(kBlocks, blocks - first);
    const unsigned lane = threadIdx.x;
    Slices weights[kBlocks][kPanels];
    uint32_t weight_scales[kPanels];
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const SlicedPanel* own = row_of(piece, blocks, panel) + first;
      if (!kLoadsAhead && lane == 0) {
        prefetch_weights(own, count * sizeof(SlicedPanel));
      }
#pragma unroll
      for (int block = 0; kLoadsAhead && block < kBlocks; ++block) {
        weights[block][panel] = load_weights(own + block, block < count);
      }
      weight_scales[panel] = reinterpret_cast<const uint32_t*>(own->scales(0))[lane % 4];
    }
    wait_for_prior_kernels();

    const auto* x = reinterpret_cast<const SlicedActivations*>(piece.scratch) +
                    piece.first_token / SlicedActivations::kTokens * blocks + first;
    const auto first_tile = static_cast<int>(piece.first_token % SlicedActivations::kTokens / 8);
    const float only_scale = Tokens == 1 ? slice_token(piece, first, shared) : 0;
    Four<int32_t> dots[kTiles][kPanels] = {};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int panel = 0; !kLoadsAhead && panel < kPanels; ++panel) {
        weights[block][panel] =
            load_weights(row_of(piece, blocks, panel) + first + block, block < count);
      }
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const uint4* own = Slices::own_of(x[min(block, count - 1)].quants[first_tile + tile]);
        const Slices tokens =
            Tokens == 1 ? Slices{shared.x[0][block][lane % 4], shared.x[1][block][lane % 4]}
                        : Slices{own[0], own[kWarp]};
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          add_block(dots[tile][panel], tokens, weights[block][panel]);
        }
      }
    }
#pragma unroll
    for (int tile = 0; tile < kTiles && (Tokens > 1 || lane < 4); ++tile) {
      const float scale = Tokens == 1 ? only_scale : x->scales[(first_tile + tile) * 8 + lane / 4];
#pragma unroll
      for (int i = 0; i < 2 * kPanels; ++i) {
        const int32_t* own = dots[tile][i / 2].values + i % 2;
        shared
            .sums[tile * 8 + lane / 4][first_chain + i / 2 * kRowsPerPanel + lane % 4 * 2 + i % 2] =
            sliced_sum(static_cast<float>(256 * own[0] + own[2]),
                       BlockQ16::widen_scale<float>(weight_scales[i / 2] >> (i % 2 * 16)), scale);
      }
    }
  }
};

using OneToken = SlicedChunk<16, 1, 8, 2>;
using EightTokens = SlicedChunk<16, 8, 8, 2>;
using SixteenTokens = SlicedChunk<32, 16, 16, 1>;
using ManyTokens = SlicedChunk<32, 32, 8, 1>;

template <typename Chunk>
void multiply_by(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  if constexpr (Chunk::kTokens > 1) {
    fill_activation_panels(call, permutation, epilogue, Chunk::kTokens);
  }
  multiply_split<Chunk>(call, permutation, epilogue);
}

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  if (permutation.slots == 1) {
    multiply_by<OneToken>(call, permutation, epilogue);
  } else if (permutation.slots <= EightTokens::kTokens) {
    multiply_by<EightTokens>(call, permutation, epilogue);
  } else if (permutation.slots <= SixteenTokens::kTokens) {
    multiply_by<SixteenTokens>(call, permutation, epilogue);
  } else {
    multiply_by<ManyTokens>(call, permutation, epilogue);
  }
}

}  // namespace

void add_split_sliced_kernels(Kernels& kernels, int64_t most_tokens) {
  const bool is_last = most_tokens == std::numeric_limits<int64_t>::max();
  add_matmul(kernels,
             {.name = "sliced_split",
              .downcast = Downcast::kInt16Activations,
              .multiply = multiply,
              .scratch = activation_panel_bytes,
              .max_tokens = most_tokens,
              .token_tiles = {EightTokens::kTokens, SixteenTokens::kTokens, ManyTokens::kTokens},
              .takes_up = true});
  add_expert_matmul(kernels, {.name = "sliced_split",
                              .downcast = Downcast::kInt16Activations,
                              .multiply = multiply_by<OneToken>,
                              .max_tokens = is_last ? most_tokens : kFewRoutedTokens});
}

}  // namespace lockstep::cuda
