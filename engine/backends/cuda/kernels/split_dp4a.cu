// Quantised weights times one token, with dp4a. A block of threads has 32 rows, a lane one of them,
// and a warp a chunk at a time; the chunk sums meet in shared memory and are added in order.
#include "engine/backends/cuda/kernels/chunk_panels.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMostWarps = 16;
/// The sums that a warp makes before it must wait for the others.
constexpr int kSumsPerWarp = 4;

/// One row's block, in registers.
template <typename Block>
struct HeldBlock : RowReader {
  __device__ __forceinline__ void load(const Panel<Block>& panel, int lane) {
    if constexpr (kPieces<Block> != 0) {
#pragma unroll
      for (int piece = 0; piece < kPieces<Block>; ++piece) {
        pieces[piece] = __ldcs(reinterpret_cast<const uint4*>(panel.quants[piece][lane]));
      }
    }
#pragma unroll
    for (int index = 0; index < kAuxBytes<Block>; ++index) {
      aux[index] = panel.aux(index)[PanelLayout::slot(lane)];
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
  LOCKSTEP_INLINE uint32_t aux_word(int index) const {
    return aux[index];
  }
  LOCKSTEP_INLINE float scale(int index) const {
    return widen(scales[index]);
  }
  LOCKSTEP_INLINE uint32_t scale_bits(int index) const {
    return scales[index].bits;
  }

  uint4 pieces[max64(kPieces<Block>, 1)];
  uint32_t aux[max64(kAuxBytes<Block>, 1)];
  ScaleOf<Block> scales[kScales<Block>];
};

/// A chunk of activations. Each warp quantises its own, which costs less than a launch would.
template <typename Block>
struct ChunkActivations {
  __device__ __forceinline__ void fill(Line<const float> x, int64_t width, int chunk) {
    const int lane = static_cast<int>(threadIdx.x);
    const int64_t first = int64_t{chunk} * kChunk + int64_t{lane} * kValuesPerLane;
    const QuantisedQuarter quarter = quantise_quarter<Block::kOffsets>(x, first, first < width);
    __syncwarp();
    reinterpret_cast<uint2*>(quants)[lane] = quarter.quants;
    for (int index = 0; index <= Block::kOffsets && lane % kLanesPerBlock == 0; ++index) {
      factors[index][lane / kLanesPerBlock] = quarter.factors[index];
    }
    __syncwarp();
  }

  /// Takes in group `index` of the chunk.
  __device__ __forceinline__ float step(float sum, const HeldBlock<Block>& block, int index) const {
    const int group = index % Block::kGroups;
    int32_t dots[2] = {dot_start<Block>(), dot_start<Block>()};
#pragma unroll
    for (int quad = 0; quad < kBlockSize / 4; ++quad) {
      const int half = quad % 2;
      int32_t& dot = dots[half % kGroupParts<Block>];
      dot = __dp4a(static_cast<int32_t>(signed_weights<Block>(block, group, half, quad / 2)),
                   static_cast<int32_t>(block.word_of(quants[index][half], quad / 2)), dot);
    }
    GroupOperand<float> operand{{dot_value<Block>(dots[0]), dot_value<Block>(dots[1])},
                                factors[0][index]};
    for (int part = 0; part < Block::kOffsets; ++part) {
      operand.sums[part] = factors[1 + part][index];
    }
    return add_group<Block>(sum, Block::factors(block, group), operand);
  }

  uint4 quants[kChunkBlocks][2];
  float factors[1 + Block::kOffsets][kChunkBlocks];
};

/// One row's chunk, in registers.
template <typename Block>
class HeldChunk {
 public:
  static constexpr int kBlocks = ChunkPanels<Block>::kMost;
  /// With two thread blocks on an SM, a thread has 64 registers. They hold a chunk of up to 4.5
  /// bits a weight.
  static constexpr int kBlocksPerSm = kBlocks * sizeof(Block) <= 144 && !Block::kTabled ? 2 : 1;

  /// The blocks that a short chunk lacks are zeros, whose steps add nothing.
  __device__ __forceinline__ explicit HeldChunk(const ChunkPanels<Block>& panels) {
    kBlocks == 1 || panels.count == kBlocks ? load(panels.first, kBlocks)
                                            : load(panels.first, panels.count);
  }

  __device__ __forceinline__ float dot(const ChunkActivations<Block>& x) const {
    float sum = 0;
#pragma unroll
    for (int index = 0; index < kChunkBlocks; ++index) {
      sum = x.step(sum, blocks_[index / Block::kGroups], index);
    }
    return sum;
  }

 private:
  /// With a constant count, this takes a fraction of the instructions.
  __device__ __forceinline__ void load(const Panel<Block>* panels, int count) {
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      blocks_[b] = {};
      if (b == 0 || b < count) {
        blocks_[b].load(panels[b], static_cast<int>(threadIdx.x));
      }
    }
  }

  HeldBlock<Block> blocks_[kBlocks];
};

/// One slot, times a panel of rows. Each warp keeps this in shared memory, since a chunk of
/// weights leaves it few registers.
struct Task {
  int64_t slot;
  int64_t panel;
  // In bytes from the permutation's data.
  int64_t weights;
  int64_t x;
};

template <typename Block>
struct Shared {
  ChunkActivations<Block> activations[kMostWarps];
  Task tasks[kMostWarps];
  float sums[kMostWarps * kSumsPerWarp][kWarp];
  float totals[2][kWarp];
};

/// In each iteration a warp multiplies one chunk of the matrix. In a gated matmul, the odd
/// iterations take the same chunk of the up matrix.
struct Iterations {
  __device__ int chunk(int iteration) const {
    return static_cast<int>((iteration >> gated) * blockDim.y + threadIdx.y);
  }
  __device__ bool has(int iteration) const { return chunk(iteration) < chunks; }

  template <typename Block>
  __device__ ChunkPanels<Block> panels(const TokenPermutation& permutation, const Task& task,
                                       int iteration) const {
    return {((iteration & gated) != 0 ? permutation.up : permutation.weight.data) + task.weights,
            blocks, chunk(iteration)};
  }

  int chunks;
  int blocks;  ///< Of a row.
  int gated;   ///< 1 or 0.
  int count;
};

/// The first weights are on their way to registers before the activations exist.
template <typename Block>
__device__ __forceinline__ void run_iteration(const Iterations& iterations, int iteration,
                                              const TokenPermutation& permutation,
                                              Shared<Block>& shared) {
  const Task& task = shared.tasks[threadIdx.y];
  ChunkActivations<Block>& activations = shared.activations[threadIdx.y];
  const HeldChunk<Block> held(iterations.panels<Block>(permutation, task, iteration));
  if (iteration == 0) {
    if (iterations.has(1)) {
      iterations.panels<Block>(permutation, task, 1).prefetch();
    }
    wait_for_prior_kernels();
  }
  if ((iteration & iterations.gated) == 0) {
    activations.fill({permutation.x.data + task.x, permutation.x.step}, permutation.x.width,
                     iterations.chunk(iteration));
  }
  if (iterations.has(iteration + 2)) {
    iterations.panels<Block>(permutation, task, iteration + 2).prefetch();
  }
  shared.sums[iteration % kSumsPerWarp * blockDim.y + threadIdx.y][threadIdx.x] =
      held.dot(activations);
}

/// The first warp adds all sums of the iterations since `first`, in the order of their chunks.
template <typename Block>
__device__ __forceinline__ void add_sums(const Iterations& iterations, int first,
                                         Shared<Block>& shared) {
  const auto warps = static_cast<int>(blockDim.y);
  float totals[2] = {};
  for (int line = 0; line < 2 && first > 0; ++line) {
    totals[line] = shared.totals[line][threadIdx.x];
  }
#pragma unroll 1
  for (int iteration = 0; iteration < kSumsPerWarp && iterations.has(first + iteration);
       iteration += 1 + iterations.gated) {
    const int count = min(warps, iterations.chunks - iterations.chunk(first + iteration));
#pragma unroll 4
    for (int warp = 0; warp < count; ++warp) {
      totals[0] += shared.sums[iteration * warps + warp][threadIdx.x];
      totals[1] += shared.sums[(iteration + iterations.gated) * warps + warp][threadIdx.x];
    }
  }
  shared.totals[0][threadIdx.x] = totals[0];
  shared.totals[1][threadIdx.x] = totals[1];
}

/// Decoding has one slot, and needs no divisions.
__device__ __forceinline__ Task task_at(const TokenPermutation& permutation, int64_t index,
                                        int64_t panel_bytes) {
  if (permutation.slots == 1 && !permutation.routed()) {
    return {0, index, index * panel_bytes, 0};
  }
  const int64_t slot = index % permutation.slots;
  const int64_t panel = index / permutation.slots;
  return {slot, panel, permutation.matrix_of(slot) - permutation.weight.data + panel * panel_bytes,
          permutation.x.row<float>(slot).data - permutation.x.data};
}

template <typename Block>
__global__ void __launch_bounds__(kMostWarps* kWarp, HeldChunk<Block>::kBlocksPerSm)
    dp4a_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                const __grid_constant__ Epilogue y, const __grid_constant__ Iterations iterations) {
  auto& shared = *shared_memory<Shared<Block>>();
  for_each_task_without_waiting(tasks, [&](int64_t index) {
    if (permutation.routed()) {
      wait_for_prior_kernels();
    }
    Task& task = shared.tasks[threadIdx.y];
    __syncwarp();
    if (threadIdx.x == 0) {
      task = task_at(permutation, index, iterations.blocks * int64_t{sizeof(Panel<Block>)});
    }
    __syncwarp();
#pragma unroll 1
    for (int iteration = 0; iteration < iterations.count; ++iteration) {
      if (iterations.has(iteration)) {
        run_iteration(iterations, iteration, permutation, shared);
      }
      if ((iteration + 1) % kSumsPerWarp == 0 || iteration + 1 == iterations.count) {
        __syncthreads();
        if (threadIdx.y == 0) {
          add_sums(iterations, iteration - iteration % kSumsPerWarp, shared);
        }
        __syncthreads();
      }
    }
    if (threadIdx.y == 0) {
      const float sum = shared.totals[0][threadIdx.x];
      float total[1][1] = {
          {iterations.gated != 0 ? gate(sum, shared.totals[1][threadIdx.x]) : sum}};
      y.store(permutation, total, [&](int /*sum*/) {
        return make_longlong2(task.slot, task.panel * kPanelRows + threadIdx.x);
      });
    }
  });
}

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  const auto chunks = static_cast<int>(ceil_div(permutation.weight.width, kChunk));
  const auto rounds = static_cast<int>(ceil_div(chunks, kMostWarps));
  const int gated = permutation.up != nullptr ? 1 : 0;
  const Launch shape{ceil_div(permutation.weight.shape[0], kPanelRows) * permutation.slots,
                     dim3(kWarp, ceil_div(chunks, rounds))};
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    using Block = typename decltype(type)::Type;
    const Iterations iterations{chunks,
                                static_cast<int>(permutation.weight.width / kBlockValues<Block>),
                                gated, rounds << gated};
    launch(call, dp4a_kernel<Block>, {shape.tasks, shape.threads, sizeof(Shared<Block>)},
           permutation, epilogue, iterations);
  });
}

}  // namespace

void add_split_dp4a_kernels(Kernels& kernels) {
  MatmulMethod method{.name = "dp4a",
                      .downcast = Downcast::kInt8Activations,
                      .multiply = multiply,
                      .max_tokens = 1,
                      .takes_up = true};
  add_matmul(kernels, method);
  method.max_tokens = kFewRoutedTokens;
  add_expert_matmul(kernels, method);
}

}  // namespace lockstep::cuda
