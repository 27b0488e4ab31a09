// Quantised weights times many tokens, in tiles that pass through shared memory.
#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/fragments.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kRowPanels = 4;
constexpr int kTileRows = kRowPanels * kPanelRows;
constexpr int kN8Tiles = kPanelRows / kMmaTokens;

/// A block of threads has 128 rows, and `Columns` warps for each panel of them. A warp has `Own`
/// panels of tokens, which share the work of unpacking its weights.
template <typename Block, int Columns, int Own>
class Tile {
 public:
  static constexpr int kTokenPanels = Columns * Own;
  static constexpr int kTokens = kTokenPanels * kPanelRows;
  static constexpr int kWarps = kRowPanels * Columns;
  static constexpr int kBlocksPerSm = kTokens == kExpertTile ? 2 : 1;
  using Activations = ActivationPanel<Block::kOffsets>;

  static constexpr int kStageGroups = max64(4, Block::kGroups);
  static constexpr int kStages = kStageGroups == 4 ? 3 : 2;
  static_assert(kChunkBlocks % kStageGroups == 0);

  struct Stage {
    Panel<Block> weights[kRowPanels][kStageGroups / Block::kGroups];
    Activations activations[kTokenPanels][kStageGroups];
  };
  static constexpr size_t kSharedBytes = kStages * sizeof(Stage);

  static __device__ __forceinline__ int row_panel() {
    return static_cast<int>(threadIdx.y % kRowPanels);
  }
  static __device__ __forceinline__ int column() {
    return static_cast<int>(threadIdx.y / kRowPanels);
  }

  /// The first panels of this warp's rows, and of its first tokens.
  __device__ __forceinline__ Tile(const Panel<Block>* weights, const Activations* x, int groups)
      : weights_(weights), x_(x), groups_(groups) {}

  /// Through a pipeline of stages that the warps fill together.
  __device__ __forceinline__ void multiply(AccumulatorFragment<kN8Tiles> (&totals)[Own]) const {
    for (int ahead = 0; ahead < kStages - 1; ++ahead) {
      start_stage(ahead * kStageGroups);
    }
    for (int chunk = 0; chunk < groups_; chunk += kChunkBlocks) {
      AccumulatorFragment<kN8Tiles> sums[Own] = {};
#pragma unroll 1
      for (int first = chunk; first < min(groups_, chunk + kChunkBlocks); first += kStageGroups) {
        // After the barrier this stage has arrived, and no warp still reads the one that is
        // refilled.
        cp_async_wait<kStages - 2>();
        __syncthreads();
        start_stage(first + (kStages - 1) * kStageGroups);
        add_stage(stage_of(first), sums);
      }
#pragma unroll
      for (int i = 0; i < Own * 4 * 8; ++i) {
        totals[i / 32][i / 8 % 4][i % 8] += sums[i / 32][i / 8 % 4][i % 8];
      }
    }
    __syncthreads();
  }

 private:
  static __device__ __forceinline__ Stage& stage_of(int first_group) {
    return shared_memory<Stage>()[static_cast<unsigned>(first_group) / kStageGroups % kStages];
  }

  /// Starts to copy `count` panels, as one of `Warps` warps that share the work. The panels past
  /// `count` become zeros, whose steps add nothing.
  template <int Warps, typename AnyPanel, int Most>
  static __device__ __forceinline__ void start_panels(AnyPanel (&to)[Most], const AnyPanel* from,
                                                      int count, int warp) {
    constexpr int kPanelPieces = sizeof(AnyPanel) / kPieceBytes;
    const int own = warp * kWarp + static_cast<int>(threadIdx.x);
    auto* target = reinterpret_cast<uint4*>(to) + own;
    const auto* source = reinterpret_cast<const uint4*>(from) + own;
#pragma unroll
    for (int first = 0; first < Most * kPanelPieces; first += Warps * kWarp) {
      if (first + Warps * kWarp <= Most * kPanelPieces || own < Most * kPanelPieces - first) {
        const bool live = Block::kGroups > 1 || own < count * kPanelPieces - first;
        cp_async(target + first, source + first, live ? kPieceBytes : 0);
      }
    }
  }

  __device__ __forceinline__ void start_stage(int first) const {
    if (const int count = groups_ - first; count > 0) {
      Stage& stage = stage_of(first);
      start_panels<Columns>(stage.weights[row_panel()], weights_ + first / Block::kGroups, count,
                            column());
#pragma unroll
      for (int own = 0; own < Own; ++own) {
        start_panels<kRowPanels>(stage.activations[column() * Own + own],
                                 x_ + int64_t{own} * groups_ + first, count, row_panel());
      }
    }
    cp_async_commit();
  }

  static __device__ __forceinline__ void add_stage(const Stage& stage,
                                                   AccumulatorFragment<kN8Tiles> (&sums)[Own]) {
// Unrolled in full, a long block would keep more in registers than there are.
#pragma unroll(Block::kGroups > 1 ? 2 : kStageGroups)
    for (int group = 0; group < kStageGroups; ++group) {
      const GroupWeights<Block, InShared> weights(
          stage.weights[row_panel()][group / Block::kGroups], group % Block::kGroups);
#pragma unroll
      for (int own = 0; own < Own; ++own) {
        weights.template add<kN8Tiles>(stage.activations[column() * Own + own][group], sums[own]);
      }
    }
  }

  const Panel<Block>* weights_;
  const Activations* x_;
  int groups_;
};

/// Neighbouring tasks share their rows, so the weights come from memory once.
template <typename Block, int Columns, int Own>
__global__ void __launch_bounds__(Tile<Block, Columns, Own>::kWarps* kWarp,
                                  Tile<Block, Columns, Own>::kBlocksPerSm)
    matmul_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                  const ActivationPanel<Block::kOffsets>* x, const __grid_constant__ Epilogue y) {
  using Work = Tile<Block, Columns, Own>;
  const int64_t token_tiles = ceil_div(permutation.slots, Work::kTokens);
  const auto groups = static_cast<int>(permutation.weight.width / kBlockSize);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_assignment = permutation.assignment_of(task % token_tiles * Work::kTokens);
    if (first_assignment < 0) {
      return;
    }
    const int64_t row_panel = task / token_tiles * kRowPanels + Work::row_panel();
    const int64_t token_panel = task % token_tiles * Work::kTokenPanels + Work::column() * Own;
    // A warp past the last row works on the last panel, and stores nothing.
    const int64_t stored_panel = min64(row_panel, (permutation.weight.shape[0] - 1) / kPanelRows);
    const auto* weights =
        reinterpret_cast<const Panel<Block>*>(permutation.matrix_of(first_assignment));
    AccumulatorFragment<kN8Tiles> totals[Own] = {};
    Work(weights + stored_panel * (groups / Block::kGroups), x + token_panel * groups, groups)
        .multiply(totals);
#pragma unroll
    for (int own = 0; own < Own; ++own) {
      const auto coordinates = [&](int i) {
        const int2 at = token_and_row<kN8Tiles>(i);
        return make_longlong2((token_panel + own) * kPanelRows + at.x,
                              row_panel * kPanelRows + at.y);
      };
      if constexpr (Work::kTokens == kExpertTile) {
        y.store(permutation, totals[own], coordinates);
      } else {
        y.store(totals[own], coordinates);
      }
    }
  });
}

template <typename Block, int Columns, int Own>
void multiply_in(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  using Work = Tile<Block, Columns, Own>;
  const int64_t tasks = permutation.extent().tiles({kTileRows, Work::kTokens});
  fill_activation_panels(call, permutation, epilogue, Work::kTokens);
  launch(call, matmul_kernel<Block, Columns, Own>,
         {tasks, dim3(kWarp, Work::kWarps), Work::kSharedBytes}, permutation,
         reinterpret_cast<const typename Work::Activations*>(call.scratch), epilogue);
}

/// The wide tile takes 5/3 of the narrow one's time for twice the work, but may leave SMs idle.
constexpr bool wide_is_faster(Extent output, int64_t sm_count) {
  return 5 * output.waves({kTileRows, int64_t{2} * kExpertTile}, sm_count) <=
         3 * output.waves({kTileRows, kExpertTile}, sm_count);
}
static_assert(wide_is_faster({8300, 250}, kTestedSmCount));
static_assert(!wide_is_faster({13001, 131}, kTestedSmCount));

template <typename Block>
void multiply_as(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  using Wide = Tile<Block, 2, 2>;
  static_assert(Tile<Block, 2, 1>::kSharedBytes <= kMostSharedBytes);
  const GpuProperties& gpu = gpu_of(call);
  if (Wide::kSharedBytes <= gpu.shared_bytes && !permutation.routed() &&
      wide_is_faster(permutation.extent(), gpu.sm_count)) {
    multiply_in<Block, 2, 2>(call, permutation, epilogue);
  } else {
    multiply_in<Block, 2, 1>(call, permutation, epilogue);
  }
}

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    multiply_as<typename decltype(type)::Type>(call, permutation, epilogue);
  });
}

}  // namespace

void add_tensor_core_matmul_kernels(Kernels& kernels) {
  const MatmulMethod method{.name = "mma_tiles",
                            .downcast = Downcast::kInt8Activations,
                            .multiply = multiply,
                            .scratch = activation_panel_bytes,
                            .token_tiles = {kPanelRows, kExpertTile}};
  add_matmul(kernels, method);
  add_expert_matmul(kernels, method);
}

}  // namespace lockstep::cuda
