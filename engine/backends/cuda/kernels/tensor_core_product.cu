// Quantised weights times many tokens. One int8 mma covers exactly one block of 32, so its integer
// sums are those of any other kernel; the float steps around it are the exact order's.
#include <cuda_pipeline_primitives.h>

#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {
namespace {

// A block of threads has 128 rows by 64 tokens, and each of its warps one panel of each.
constexpr int kRowPanels = 4;
constexpr int kTokenPanels = 2;
constexpr int kTileRows = kRowPanels * kPanelRows;
constexpr int kTileTokens = kTokenPanels * kPanelRows;
constexpr int kWarps = kRowPanels * kTokenPanels;

// Three stages of four blocks fit in the 99 KiB that the smaller GPUs give a block of threads.
constexpr int kStageBlocks = 4;
constexpr int kStages = 3;
static_assert(kChunkBlocks % kStageBlocks == 0);

/// A task is a chunk of one token for each warp. Tokens that only fill the last tile become zeros.
__global__ void quantise_kernel(int64_t tasks, View x, ActivationPanel* panels) {
  const int64_t blocks = x.width / kBlockSize;
  const int64_t chunks = ceil_div(x.width, kChunk);
  const int lane = static_cast<int>(threadIdx.x);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t token = task / chunks * kWarps + threadIdx.y;
    const int64_t first = task % chunks * kChunk + int64_t{lane} * kValuesPerLane;
    const QuantisedQuarter quarter =
        quantise_quarter(x.row<const float>(token), first, token < x.shape[0] && first < x.width);
    if (first < x.width) {
      ActivationPanel& panel = panels[token / kPanelRows * blocks + first / kBlockSize];
      const auto slot = static_cast<int>(token % kPanelRows);
      reinterpret_cast<uint2*>(panel.quants[lane / 2 % 2][slot])[lane % 2] = quarter.quants;
      if (lane % kLanesPerBlock == 0) {
        panel.scales[ActivationPanel::scale_slot(slot)] = quarter.scale;
      }
    }
  });
}

template <typename Block>
struct Stage {
  Panel<Block> weights[kRowPanels][kStageBlocks];
  ActivationPanel activations[kTokenPanels][kStageBlocks];
};

/// Starts copying `count` panels, as one of `Warps` warps that share the work.
template <int Warps, typename AnyPanel>
__device__ __forceinline__ void start_copy(AnyPanel* to, const AnyPanel* from, int count,
                                           int warp) {
  constexpr int kPanelPieces = sizeof(AnyPanel) / kPieceBytes;
#pragma unroll
  for (int first = 0; first < kStageBlocks * kPanelPieces; first += Warps * kWarp) {
    if (const int piece = first + warp * kWarp + static_cast<int>(threadIdx.x);
        piece < count * kPanelPieces) {
      __pipeline_memcpy_async(reinterpret_cast<uint4*>(to) + piece,
                              reinterpret_cast<const uint4*>(from) + piece, kPieceBytes);
    }
  }
}

/// Lane l names row l of a piece. Lane 4g + t receives word t of rows g, g + 8, g + 16 and g + 24.
__device__ __forceinline__ void load_fragments(const void* row, uint32_t (&words)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}

/// 16 rows by 8 tokens. Lane 4g + t receives rows g and g + 8 of tokens 2t and 2t + 1.
__device__ __forceinline__ int4 mma(const uint32_t (&weights)[4], uint32_t x_low, uint32_t x_high,
                                    int32_t start) {
  int4 dots;
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%10, %10, %10, %10};"
      : "=r"(dots.x), "=r"(dots.y), "=r"(dots.z), "=r"(dots.w)
      : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(x_low), "r"(x_high),
        "r"(start));
  return dots;
}

/// Lane 4g + t has rows g + 8r and tokens 8 (c / 2) + 2t + c % 2 of its warp's panels, at [r][c].
using Patch = float[4][8];

template <typename Block>
__device__ __forceinline__ void add_panels(const Panel<Block>& weights, const ActivationPanel& x,
                                           Patch& sums) {
  constexpr int kPieces = Panel<Block>::kPieces;
  const unsigned lane = threadIdx.x;
  uint32_t stored[kPieces][4];
  for (int piece = 0; piece < kPieces; ++piece) {
    load_fragments(weights.quants[piece][lane], stored[piece]);
  }
  uint32_t quants[2][4];
  load_fragments(x.quants[0][lane], quants[0]);
  load_fragments(x.quants[1][lane], quants[1]);
  struct alignas(8) RowScales {
    Half values[4];
  };
  struct alignas(16) TokenScales {
    float values[8];
  };
  const RowScales row_scales = reinterpret_cast<const RowScales*>(weights.scales)[lane / 4];
  const TokenScales token_scales = reinterpret_cast<const TokenScales*>(x.scales)[lane % 4];

#pragma unroll
  for (int r = 0; r < 4; r += 2) {
    uint32_t fragment[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t words[kPieces];
      for (int piece = 0; piece < kPieces; ++piece) {
        words[piece] = stored[piece][r + i % 2];
      }
      fragment[i] = signed_weights(words, i / 2);
    }
    const float upper = widen(row_scales.values[r]);
    const float lower = widen(row_scales.values[r + 1]);
#pragma unroll
    for (int c = 0; c < 8; c += 2) {
      const int4 dots = mma(fragment, quants[0][c / 2], quants[1][c / 2], dot_start<Block>());
      sums[r][c] = add_block<Block>(dots.x, upper, token_scales.values[c], sums[r][c]);
      sums[r][c + 1] = add_block<Block>(dots.y, upper, token_scales.values[c + 1], sums[r][c + 1]);
      sums[r + 1][c] = add_block<Block>(dots.z, lower, token_scales.values[c], sums[r + 1][c]);
      sums[r + 1][c + 1] =
          add_block<Block>(dots.w, lower, token_scales.values[c + 1], sums[r + 1][c + 1]);
    }
  }
}

/// The sums of one warp's two rows of panels, through a pipeline of stages that the warps fill
/// together.
template <typename Block>
__device__ __forceinline__ void multiply_panels(const Panel<Block>* weights,
                                                const ActivationPanel* x, int blocks,
                                                Stage<Block>* stages, Patch& totals) {
  const int row_panel = static_cast<int>(threadIdx.y) % kRowPanels;
  const int token_panel = static_cast<int>(threadIdx.y) / kRowPanels;
  const auto start_stage = [&](int first) {
    Stage<Block>& stage = stages[first / kStageBlocks % kStages];
    const int count = min(kStageBlocks, blocks - first);
    start_copy<kTokenPanels>(stage.weights[row_panel], weights + first, count, token_panel);
    start_copy<kRowPanels>(stage.activations[token_panel], x + first, count, row_panel);
    __pipeline_commit();
  };
  for (int ahead = 0; ahead < kStages - 1; ++ahead) {
    start_stage(ahead * kStageBlocks);
  }
  for (int chunk = 0; chunk < blocks; chunk += kChunkBlocks) {
    Patch sums = {};
    for (int first = chunk; first < min(blocks, chunk + kChunkBlocks); first += kStageBlocks) {
      // After the barrier this stage has arrived, and no warp still reads the one that is refilled.
      __pipeline_wait_prior(kStages - 2);
      __syncthreads();
      start_stage(first + (kStages - 1) * kStageBlocks);
      const Stage<Block>& stage = stages[first / kStageBlocks % kStages];
#pragma unroll
      for (int b = 0; b < kStageBlocks; ++b) {
        if (first + b < blocks) {
          add_panels(stage.weights[row_panel][b], stage.activations[token_panel][b], sums);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * 8; ++i) {
      totals[i / 8][i % 8] += sums[i / 8][i % 8];
    }
  }
  __syncthreads();
}

/// Neighbouring tasks share their rows, so the weights come from memory once.
template <typename Block>
__global__ void __launch_bounds__(kWarps* kWarp, 2)
    product_kernel(int64_t tasks, const Panel<Block>* weights, const ActivationPanel* x, int blocks,
                   const __grid_constant__ Outlet y) {
  extern __shared__ uint4 shared[];
  const int64_t token_tiles = ceil_div(y.tokens, kTileTokens);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t row_panel = task / token_tiles * kRowPanels + threadIdx.y % kRowPanels;
    const int64_t token_panel = task % token_tiles * kTokenPanels + threadIdx.y / kRowPanels;
    // A warp past the last row works on the last panel, and stores nothing.
    const int64_t stored_panel = smaller(row_panel, (y.rows - 1) / kPanelRows);
    Patch totals = {};
    multiply_panels(weights + stored_panel * blocks, x + token_panel * blocks, blocks,
                    reinterpret_cast<Stage<Block>*>(shared), totals);
    const int lane = static_cast<int>(threadIdx.x);
    y.store(totals, [&](int i) {
      return make_longlong2(token_panel * kPanelRows + (i % 8 / 2 * 8 + lane % 4 * 2 + i % 2),
                            row_panel * kPanelRows + (lane / 4 + i / 8 * 8));
    });
  });
}

int64_t activation_bytes(const KernelCall& call) {
  const int64_t panels = round_up(call.tokens, kTileTokens) / kPanelRows;
  return panels * (call.inputs[1].shape.width() / kBlockSize) * int64_t{sizeof(ActivationPanel)};
}

template <typename Block>
void multiply(const KernelCall& call, const Outlet& outlet) {
  const Shape& weight = call.inputs[0].shape;
  const int64_t token_tiles = ceil_div(call.tokens, kTileTokens);
  auto* activations = reinterpret_cast<ActivationPanel*>(call.scratch);
  const dim3 threads(kWarp, kWarps);
  if (!outlet.gated) {  // The gate's product has left them in the scratch.
    launch(call, quantise_kernel,
           {token_tiles * (kTileTokens / kWarps) * ceil_div(weight.width(), kChunk), threads},
           View(call.inputs[1]), activations);
  }
  launch(call, product_kernel<Block>,
         {ceil_div(weight[0], kTileRows) * token_tiles, threads, kStages * sizeof(Stage<Block>)},
         reinterpret_cast<const Panel<Block>*>(call.inputs[0].data), activations,
         static_cast<int>(weight.width() / kBlockSize), outlet);
}

}  // namespace

void add_tensor_core_product_kernels(Kernels& kernels) {
  const auto add = [&](DType dtype, Multiply run) {
    Kernel kernel = quantised_product_kernel(dtype, "mma");
    kernel.scratch = activation_bytes;
    kernel.token_tiles = {kPanelRows, kTileTokens};
    add_product(kernels, std::move(kernel), run);
  };
  add(DType::kQ8, multiply<BlockQ8>);
  add(DType::kQ4, multiply<BlockQ4>);
}

}  // namespace lockstep::cuda
