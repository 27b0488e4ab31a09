// Quantised weights times many tokens. One int8 mma covers exactly one group of 32, or half, so its
// integer sums are those of any other kernel; the float steps around it are the exact order's.
#include <cuda_pipeline_primitives.h>

#include "engine/backends/cuda/kernels/fragments.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {
namespace {

// A block of threads has 128 rows by 64 tokens, and each of its warps one panel of each.
constexpr int kRowPanels = 4;
constexpr int kTokenPanels = 2;
constexpr int kTileRows = kRowPanels * kPanelRows;
constexpr int kTileTokens = kTokenPanels * kPanelRows;
constexpr int kWarps = kRowPanels * kTokenPanels;

static_assert(kTileTokens == kLineupTile);

/// A task is a chunk of one place for each warp. Places that only fill a tile become zeros.
template <int Offsets>
__global__ void quantise_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                                ActivationPanel<Offsets>* panels) {
  const View& x = lineup.x;
  const int64_t chunks = ceil_div(x.width, kChunk);
  const int lane = static_cast<int>(threadIdx.x);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t place = task / chunks * kWarps + threadIdx.y;
    const int64_t member = lineup.member(place);
    const int64_t first = task % chunks * kChunk + int64_t{lane} * kValuesPerLane;
    const QuantisedQuarter quarter = quantise_quarter<Offsets>(
        x.row<const float>(larger(member, 0)), first, member >= 0 && first < x.width);
    if (first < x.width) {
      auto& panel = panels[place / kPanelRows * (x.width / kBlockSize) + first / kBlockSize];
      const auto token = static_cast<int>(place % kPanelRows);
      reinterpret_cast<uint2*>(panel.quants[lane / 2 % 2][token])[lane % 2] = quarter.quants;
      for (int index = 0; index <= Offsets && lane % kLanesPerBlock == 0; ++index) {
        panel.factors[index][panel.slot(token)] = quarter.factors[index];
      }
    }
  });
}

/// Three stages of four groups, or two of eight, fit in the 99 KiB that the smaller GPUs give a
/// block of threads.
template <typename Block>
struct Stage {
  static constexpr int kGroups = larger(4, Block::kGroups);
  static constexpr int kCount = kGroups == 4 ? 3 : 2;
  static_assert(kChunkBlocks % kGroups == 0);

  Panel<Block> weights[kRowPanels][kGroups / Block::kGroups];
  ActivationPanel<Block::kOffsets> activations[kTokenPanels][kGroups];
};

/// Starts copying `count` panels, as one of `Warps` warps that share the work.
template <int Warps, typename AnyPanel, int Most>
__device__ __forceinline__ void start_copy(AnyPanel (&to)[Most], const AnyPanel* from, int count,
                                           int warp) {
  constexpr int kPanelPieces = sizeof(AnyPanel) / kPieceBytes;
#pragma unroll
  for (int first = 0; first < Most * kPanelPieces; first += Warps * kWarp) {
    if (const int piece = first + warp * kWarp + static_cast<int>(threadIdx.x);
        piece < count * kPanelPieces) {
      __pipeline_memcpy_async(reinterpret_cast<uint4*>(to) + piece,
                              reinterpret_cast<const uint4*>(from) + piece, kPieceBytes);
    }
  }
}

/// The sums of one warp's two rows of panels, through a pipeline of stages that the warps fill
/// together.
template <typename Block>
__device__ __forceinline__ void multiply_panels(const Panel<Block>* weights,
                                                const ActivationPanel<Block::kOffsets>* x,
                                                int groups, Stage<Block>* stages, Patch& totals) {
  constexpr int kGroups = Stage<Block>::kGroups;
  constexpr int kStages = Stage<Block>::kCount;
  const int row_panel = static_cast<int>(threadIdx.y) % kRowPanels;
  const int token_panel = static_cast<int>(threadIdx.y) / kRowPanels;
  const auto start_stage = [&](int first) {
    Stage<Block>& stage = stages[first / kGroups % kStages];
    const int count = min(kGroups, groups - first);
    start_copy<kTokenPanels>(stage.weights[row_panel], weights + first / Block::kGroups,
                             count / Block::kGroups, token_panel);
    start_copy<kRowPanels>(stage.activations[token_panel], x + first, count, row_panel);
    __pipeline_commit();
  };

  for (int ahead = 0; ahead < kStages - 1; ++ahead) {
    start_stage(ahead * kGroups);
  }
  for (int chunk = 0; chunk < groups; chunk += kChunkBlocks) {
    Patch sums = {};
    for (int first = chunk; first < min(groups, chunk + kChunkBlocks); first += kGroups) {
      // After the barrier this stage has arrived, and no warp still reads the one that is refilled.
      __pipeline_wait_prior(kStages - 2);
      __syncthreads();
      start_stage(first + (kStages - 1) * kGroups);
      const Stage<Block>& stage = stages[first / kGroups % kStages];
// Unrolled in full, a long block would keep more in registers than there are.
#pragma unroll(Block::kGroups > 1 ? 2 : kGroups)
      for (int g = 0; g < kGroups; ++g) {
        if (Block::kGroups > 1 || first + g < groups) {
          add_panels<Block>(stage.weights[row_panel][g / Block::kGroups], g % Block::kGroups,
                            stage.activations[token_panel][g], sums);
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
    product_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                   const ActivationPanel<Block::kOffsets>* x, const __grid_constant__ Outlet y) {
  extern __shared__ uint4 shared[];
  const int64_t token_tiles = ceil_div(lineup.places, kTileTokens);
  const auto groups = static_cast<int>(lineup.weight.width / kBlockSize);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t leader = lineup.member(task % token_tiles * kTileTokens);
    if (leader < 0) {
      return;
    }
    const int64_t row_panel = task / token_tiles * kRowPanels + threadIdx.y % kRowPanels;
    const int64_t token_panel = task % token_tiles * kTokenPanels + threadIdx.y / kRowPanels;
    // A warp past the last row works on the last panel, and stores nothing.
    const int64_t stored_panel = smaller(row_panel, (lineup.weight.shape[0] - 1) / kPanelRows);
    const auto* weights = reinterpret_cast<const Panel<Block>*>(lineup.matrix_of(leader));
    Patch totals = {};
    multiply_panels(weights + stored_panel * (groups / Block::kGroups), x + token_panel * groups,
                    groups, reinterpret_cast<Stage<Block>*>(shared), totals);

    const int lane = static_cast<int>(threadIdx.x);
    y.store(lineup, totals, [&](int i) {
      return make_longlong2(token_panel * kPanelRows + (i % 8 / 2 * 8 + lane % 4 * 2 + i % 2),
                            row_panel * kPanelRows + (lane / 4 + i / 8 * 8));
    });
  });
}

int64_t activation_bytes(const TensorView& weight, int64_t places) {
  int64_t bytes = round_up(places, kTileTokens) / kPanelRows * (weight.shape.width() / kBlockSize);
  with_block_type(weight.dtype, [&](auto type) {
    bytes *= int64_t{sizeof(ActivationPanel<decltype(type)::Type::kOffsets>)};
  });
  return bytes;
}

template <typename Block>
void multiply_as(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  constexpr size_t kSharedBytes = Stage<Block>::kCount * sizeof(Stage<Block>);
  static_assert(kSharedBytes <= 99 << 10);
  const View& weight = lineup.weight;
  const int64_t token_tiles = ceil_div(lineup.places, kTileTokens);
  auto* activations = reinterpret_cast<ActivationPanel<Block::kOffsets>*>(call.scratch);
  const dim3 threads(kWarp, kWarps);
  if (!outlet.gated) {  // The gate's product has left them in the scratch.
    launch(call, quantise_kernel<Block::kOffsets>,
           {token_tiles * (kTileTokens / kWarps) * ceil_div(weight.width, kChunk), threads}, lineup,
           activations);
  }
  launch(call, product_kernel<Block>,
         {ceil_div(weight.shape[0], kTileRows) * token_tiles, threads, kSharedBytes}, lineup,
         activations, outlet);
}

void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    multiply_as<typename decltype(type)::Type>(call, lineup, outlet);
  });
}

}  // namespace

void add_tensor_core_product_kernels(Kernels& kernels) {
  const ProductMethod method{.name = "mma",
                             .quantised = true,
                             .multiply = multiply,
                             .scratch = activation_bytes,
                             .token_tiles = {kPanelRows, kTileTokens}};
  add_product(kernels, method);
  add_expert_product(kernels, method);
}

}  // namespace lockstep::cuda
