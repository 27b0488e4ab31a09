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
#pragma unroll
    for (int piece = 0; piece < kPieces<Block>; ++piece) {
      pieces[piece] = __ldcs(reinterpret_cast<const uint4*>(panel.quants[piece][lane]));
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

  uint4 pieces[kPieces<Block>];
  uint32_t aux[max64(kAuxBytes<Block>, 1)];
  Half scales[kScales<Block>];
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
  /// Two blocks of threads leave each 64 registers, which hold a chunk of up to 4.5 bits a weight.
  static constexpr int kBlocksPerProcessor =
      kBlocks * sizeof(Block) <= 144 && !Block::kTabled ? 2 : 1;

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

/// One place, times a panel of rows. Each warp keeps this in shared memory, since a chunk of
/// weights leaves it few registers.
struct Task {
  int64_t place;
  int64_t panel;
  // In bytes from the lineup's data.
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

/// In each turn a warp has a chunk of the matrix. Where there is a gate, every other turn is the
/// same chunk of the second matrix.
struct Turns {
  __device__ int chunk(int turn) const {
    return static_cast<int>((turn >> gated) * blockDim.y + threadIdx.y);
  }
  __device__ bool has(int turn) const { return chunk(turn) < chunks; }

  template <typename Block>
  __device__ ChunkPanels<Block> panels(const Lineup& lineup, const Task& task, int turn) const {
    return {((turn & gated) != 0 ? lineup.up : lineup.weight.data) + task.weights, blocks,
            chunk(turn)};
  }

  int chunks;
  int blocks;  ///< Of a row.
  int gated;   ///< 1 or 0.
  int count;
};

/// The first weights are on their way to registers before the activations exist.
template <typename Block>
__device__ __forceinline__ void take_turn(const Turns& turns, int turn, const Lineup& lineup,
                                          Shared<Block>& shared) {
  const Task& task = shared.tasks[threadIdx.y];
  ChunkActivations<Block>& activations = shared.activations[threadIdx.y];
  const HeldChunk<Block> held(turns.panels<Block>(lineup, task, turn));
  if (turn == 0) {
    if (turns.has(1)) {
      turns.panels<Block>(lineup, task, 1).prefetch();
    }
    await_earlier_kernels();
  }
  if ((turn & turns.gated) == 0) {
    activations.fill({lineup.x.data + task.x, lineup.x.step}, lineup.x.width, turns.chunk(turn));
  }
  if (turns.has(turn + 2)) {
    turns.panels<Block>(lineup, task, turn + 2).prefetch();
  }
  shared.sums[turn % kSumsPerWarp * blockDim.y + threadIdx.y][threadIdx.x] = held.dot(activations);
}

/// The first warp adds all sums of the turns since `first`, in the order of their chunks.
template <typename Block>
__device__ __forceinline__ void add_sums(const Turns& turns, int first, Shared<Block>& shared) {
  const auto warps = static_cast<int>(blockDim.y);
  float totals[2] = {};
  for (int line = 0; line < 2 && first > 0; ++line) {
    totals[line] = shared.totals[line][threadIdx.x];
  }
#pragma unroll 1
  for (int turn = 0; turn < kSumsPerWarp && turns.has(first + turn); turn += 1 + turns.gated) {
    const int count = min(warps, turns.chunks - turns.chunk(first + turn));
#pragma unroll 4
    for (int warp = 0; warp < count; ++warp) {
      totals[0] += shared.sums[turn * warps + warp][threadIdx.x];
      totals[1] += shared.sums[(turn + turns.gated) * warps + warp][threadIdx.x];
    }
  }
  shared.totals[0][threadIdx.x] = totals[0];
  shared.totals[1][threadIdx.x] = totals[1];
}

/// Decoding has one place, and is spared the divisions.
__device__ __forceinline__ Task task_at(const Lineup& lineup, int64_t index, int64_t panel_bytes) {
  if (lineup.places == 1 && !lineup.routed()) {
    return {0, index, index * panel_bytes, 0};
  }
  const int64_t place = index % lineup.places;
  const int64_t panel = index / lineup.places;
  return {place, panel, lineup.matrix_of(place) - lineup.weight.data + panel * panel_bytes,
          lineup.x.row<float>(place).data - lineup.x.data};
}

template <typename Block>
__global__ void __launch_bounds__(kMostWarps* kWarp, HeldChunk<Block>::kBlocksPerProcessor)
    dp4a_kernel(int64_t tasks, const __grid_constant__ Lineup lineup,
                const __grid_constant__ Outlet y, const __grid_constant__ Turns turns) {
  auto& shared = *shared_memory<Shared<Block>>();
  for_each_task_early(tasks, [&](int64_t index) {
    if (lineup.routed()) {
      await_earlier_kernels();
    }
    Task& task = shared.tasks[threadIdx.y];
    __syncwarp();
    if (threadIdx.x == 0) {
      task = task_at(lineup, index, turns.blocks * int64_t{sizeof(Panel<Block>)});
    }
    __syncwarp();
#pragma unroll 1
    for (int turn = 0; turn < turns.count; ++turn) {
      if (turns.has(turn)) {
        take_turn(turns, turn, lineup, shared);
      }
      if ((turn + 1) % kSumsPerWarp == 0 || turn + 1 == turns.count) {
        __syncthreads();
        if (threadIdx.y == 0) {
          add_sums(turns, turn - turn % kSumsPerWarp, shared);
        }
        __syncthreads();
      }
    }
    if (threadIdx.y == 0) {
      const float sum = shared.totals[0][threadIdx.x];
      float total[1][1] = {{turns.gated != 0 ? gate(sum, shared.totals[1][threadIdx.x]) : sum}};
      y.store(lineup, total, [&](int /*sum*/) {
        return make_longlong2(task.place, task.panel * kPanelRows + threadIdx.x);
      });
    }
  });
}

void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  const auto chunks = static_cast<int>(ceil_div(lineup.weight.width, kChunk));
  const auto rounds = static_cast<int>(ceil_div(chunks, kMostWarps));
  const int gated = lineup.up != nullptr ? 1 : 0;
  const Launch shape{ceil_div(lineup.weight.shape[0], kPanelRows) * lineup.places,
                     dim3(kWarp, ceil_div(chunks, rounds))};
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    using Block = typename decltype(type)::Type;
    const Turns turns{chunks, static_cast<int>(lineup.weight.width / kBlockValues<Block>), gated,
                      rounds << gated};
    launch(call, dp4a_kernel<Block>, {shape.tasks, shape.threads, sizeof(Shared<Block>)}, lineup,
           outlet, turns);
  });
}

}  // namespace

void add_split_dp4a_kernels(Kernels& kernels) {
  ProductMethod method{
      .name = "dp4a", .quantised = true, .multiply = multiply, .max_tokens = 1, .takes_up = true};
  add_product(kernels, method);
  method.max_tokens = kFewRoutedTokens;
  add_expert_product(kernels, method);
}

}  // namespace lockstep::cuda
