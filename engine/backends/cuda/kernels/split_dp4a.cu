// Quantised weights times one token, with dp4a. A lane has a row.
#include "engine/backends/cuda/kernels/integers.cuh"
#include "engine/backends/cuda/kernels/split_product.cuh"

namespace lockstep::cuda {
namespace {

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

/// The weights are on their way to registers before the activations exist. Each warp quantises its
/// own, which costs less than a launch would.
template <typename Block>
struct Dp4aChunk {
  static constexpr int kTokens = 1;
  static constexpr int kLines = 2;
  static constexpr int kWarps = 16;
  static constexpr int kBlocks = ChunkPanels<Block>::kMost;
  /// Two blocks leave a thread 64 registers, which hold a chunk of up to 4.5 bits a weight.
  static constexpr int kBlocksPerProcessor =
      kBlocks * sizeof(Block) <= 144 && !Block::kTabled ? 2 : 1;

  struct Shared {
    uint4 quants[kChunkBlocks][2];
    float factors[1 + Block::kOffsets][kChunkBlocks];
    float sums[kLines][kWarp];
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

  static __device__ __forceinline__ void quantise(const Piece& piece, Shared& shared) {
    const int lane = static_cast<int>(threadIdx.x);
    const int64_t first = piece.first_column() + int64_t{lane} * kValuesPerLane;
    const QuantisedQuarter quarter =
        quantise_quarter<Block::kOffsets>(piece.row_of(0), first, first < piece.width());
    reinterpret_cast<uint2*>(shared.quants)[lane] = quarter.quants;
    for (int index = 0; index <= Block::kOffsets && lane % kLanesPerBlock == 0; ++index) {
      shared.factors[index][lane / kLanesPerBlock] = quarter.factors[index];
    }
    shared.sums[1][lane] = 0;
    __syncwarp();
  }

  /// The blocks that a short chunk lacks are zeros, whose steps add nothing.
  static __device__ __forceinline__ void load(HeldBlock<Block> (&held)[kBlocks],
                                              const ChunkPanels<Block>& panels) {
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      held[b] = {};
      if (b == 0 || b < panels.count) {
        held[b].load(panels.first[b], static_cast<int>(threadIdx.x));
      }
    }
  }

  static __device__ __forceinline__ float dot(const HeldBlock<Block> (&held)[kBlocks],
                                              const Shared& x) {
    float sum = 0;
#pragma unroll
    for (int index = 0; index < kChunkBlocks; ++index) {
      sum = step(sum, held[index / Block::kGroups], x, index);
    }
    return sum;
  }

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared) {
    const std::byte* up = piece.lineup.up;
    HeldBlock<Block> held[kBlocks];
    load(held, {piece, piece.matrix, piece.chunk});
    ChunkPanels<Block>(piece, up != nullptr ? up : piece.matrix,
                       up != nullptr ? piece.chunk : piece.next_chunk())
        .prefetch();
    await_earlier_kernels();
    quantise(piece, shared);
    shared.sums[0][threadIdx.x] = dot(held, shared);
    if (up != nullptr) {
      load(held, {piece, up, piece.chunk});
      ChunkPanels<Block>(piece, piece.matrix, piece.next_chunk()).prefetch();
      shared.sums[1][threadIdx.x] = dot(held, shared);
    }
  }
};

void multiply(const KernelCall& call, const Lineup& lineup, const Outlet& outlet) {
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    multiply_split<Dp4aChunk<typename decltype(type)::Type>>(call, lineup, outlet);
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
