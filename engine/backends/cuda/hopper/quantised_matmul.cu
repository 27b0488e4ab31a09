// Quantised weights times many tokens, on wgmma. As in the other tiled kernel, a warp has a panel
// of rows in its registers, and one or two panels of tokens. The next group's integers are
// multiplied during this one's float steps, which are what takes the time.
#include <algorithm>

#include "engine/backends/cuda/hopper/ring.cuh"
#include "engine/backends/cuda/kernels/fragments.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kN8Tiles = kPanelRows / kMmaTokens;
constexpr int kGroupRows = kGroupWarps * kPanelRows;

/// The warpgroups share their rows or their tokens.
constexpr Extent kSquare{kGroupRows, int64_t{4} * kPanelRows};
constexpr Extent kNarrow{kGroupRows, int64_t{2} * kPanelRows};
constexpr Extent kTall{int64_t{2} * kGroupRows, kExpertTile};

/// wgmma cannot take half a group. The formats with a codebook are left to the other tiled kernel.
template <typename Block>
constexpr bool kTakes = !Block::kHalved && !kHasCodebook<Block>;

/// A stage is one chunk: of each panel of tokens, and then of each panel of rows. Only if the
/// work `IsRagged` may the last chunk be short, since the test for that slows every tile.
template <typename Block, bool IsRagged>
struct QuantisedWork {
  static constexpr bool kIsRagged = IsRagged;
  using Activations = ActivationPanel<Block::kOffsets>[kChunkBlocks];
  using Weights = Panel<Block>[kChunkBlocks / Block::kGroups];
  using Sums = AccumulatorFragment<kN8Tiles>;

  QuantisedWork(Extent extent, const KernelCall& call, int64_t width)
      : tile(extent),
        token_panels(static_cast<int>(extent.slots / kPanelRows)),
        row_panels(static_cast<int>(extent.rows / kPanelRows)),
        groups(static_cast<int>(width / kBlockSize)),
        steps(static_cast<int>(ceil_div(width, kChunk))),
        last_groups(groups - (steps - 1) * kChunkBlocks),
        stage_bytes(
            static_cast<int>(token_panels * sizeof(Activations) + row_panels * sizeof(Weights))),
        x(call.scratch) {}

  __device__ __forceinline__ uint32_t copied_bytes() const { return stage_bytes; }

  /// Of one panel. Past the last row, that is the last panel again.
  __device__ __forceinline__ RingCopy copy(int index, RingTile at,
                                           const TokenPermutation& permutation) const {
    if (index < token_panels) {
      return {x + (int64_t{at.first_slot} / kPanelRows + index) * groups *
                      (sizeof(Activations) / kChunkBlocks),
              sizeof(Activations), static_cast<uint32_t>(index * sizeof(Activations)),
              sizeof(Activations)};
    }
    const int panel = index - token_panels;
    const int64_t stored =
        min64(at.first_row / kPanelRows + panel, (permutation.weight.shape[0] - 1) / kPanelRows);
    return {
        permutation.matrix_of(at.assignment) + stored * groups * (sizeof(Weights) / kChunkBlocks),
        sizeof(Weights),
        static_cast<uint32_t>(token_panels * sizeof(Activations) + panel * sizeof(Weights)),
        panel < row_panels ? uint32_t{sizeof(Weights)} : 0};
  }

  __device__ __forceinline__ void multiply(Ring& ring, RingTile at, int warp,
                                           const TokenPermutation& permutation,
                                           const Epilogue& y) const {
    const bool shares_tokens = row_panels > kGroupWarps;
    const int own = shares_tokens ? token_panels : token_panels / 2;
    const int first = shares_tokens ? 0 : warp / kGroupWarps * own;
    const auto is_used = [&](int panel) {
      return __any_sync(
          kAllLanes, permutation.assignment_of(at.first_slot + (first + panel) * kPanelRows) >= 0);
    };
    if (own == 2 && is_used(1)) {
      multiply_panels<2>(ring, at, warp % row_panels, first, permutation, y);
    } else if (is_used(0)) {
      multiply_panels<1>(ring, at, warp % row_panels, first, permutation, y);
    } else {
      for (int chunk = 0; chunk < steps; ++chunk, ring.advance()) {
        ring.await();
        ring.release();
      }
    }
  }

  template <int Own>
  __device__ __forceinline__ void multiply_panels(Ring& ring, RingTile at, int row_panel,
                                                  int token_panel,
                                                  const TokenPermutation& permutation,
                                                  const Epilogue& y) const {
    Sums totals[Own] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < steps; ++chunk, ring.advance()) {
      Sums sums[Own] = {};
      const auto* activations = reinterpret_cast<const Activations*>(ring.stage());
      ring.await();
      const auto& weights = reinterpret_cast<const Weights*>(activations + token_panels)[row_panel];
      if (!IsRagged || chunk + 1 < steps) {
        add_groups<kChunkBlocks>(weights, activations + token_panel, 0, sums);
      } else {
#pragma unroll 1
        for (int group = 0; group < last_groups; ++group) {
          add_groups<1>(weights, activations + token_panel, group, sums);
        }
      }
      ring.release();
#pragma unroll
      for (int i = 0; i < Own * 4 * 8; ++i) {
        totals[i / 32][i / 8 % 4][i % 8] += sums[i / 32][i / 8 % 4][i % 8];
      }
    }
    store_fragments(totals, at.first_row + row_panel * kPanelRows,
                    at.first_slot + token_panel * kPanelRows, Ring::turned_sums(), permutation, y);
  }

  /// `Count` groups of a chunk, from `first` on. A step is one group of one panel of tokens.
  template <int Count, int Own>
  static __device__ __forceinline__ void add_groups(const Weights& weights,
                                                    const Activations* activations, int first,
                                                    Sums (&sums)[Own]) {
    constexpr int kSteps = Count * Own;
    const WgmmaOperand tokens(&activations[0][first], kPanelRows * kPieceBytes, 8 * kPieceBytes);
    GroupWeights<Block, InShared, false> held[2];
    int32_t dots[2][2][16];
    const auto start = [&](int step) {
      const int group = step / Own;
      if (step % Own == 0) {
        held[group % 2] = {weights[(first + group) / Block::kGroups], group % Block::kGroups};
      }
      const uint64_t columns =
          tokens.at(step % Own * sizeof(Activations) + group * sizeof(activations[0][0]));
      wgmma_fence();
      wgmma_s8(dots[step % 2][0], held[group % 2].rows(0), columns);
      wgmma_s8(dots[step % 2][1], held[group % 2].rows(2), columns);
      wgmma_commit();
    };
    start(0);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Pack<float, 8> factors[1 + Block::kOffsets];
      for (int index = 0; index <= Block::kOffsets; ++index) {
        factors[index] = pack_at<8>(
            &activations[step % Own][first + step / Own].factors[index][threadIdx.x % 4 * 8]);
      }
      if (step + 1 < kSteps) {
        start(step + 1);
        wgmma_wait<1>();
      } else {
        wgmma_wait<0>();
      }
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        pin(dots[step % 2][pair]);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const int r = 2 * pair + i / 2 % 2;
          const int c = i / 4 * 2 + i % 2;
          const GroupOperand<float> operand{{static_cast<float>(dots[step % 2][pair][i])},
                                            factors[0].values[c],
                                            {factors[Block::kOffsets].values[c]}};
          float& sum = sums[step % Own][r][c];
          sum = add_group<Block>(sum, held[step / Own % 2].factors(r), operand);
        }
      }
#pragma unroll
      for (auto& row : sums[step % Own]) {
        pin(row);
      }
    }
  }

  Extent tile;
  int token_panels;
  int row_panels;
  int groups;  ///< In a row.
  int steps;
  int last_groups;
  int stage_bytes;
  const std::byte* x;
};

/// The narrow tile takes 3/5 of the others' time for half their work.
Extent fastest_tile(Extent output, int64_t sm_count) {
  const auto time = [&](Extent tile) {
    return output.waves(tile, sm_count) *
           (tile.rows * tile.slots < kSquare.rows * kSquare.slots ? 3 : 5);
  };
  return std::ranges::min({kSquare, kTall, kNarrow}, {}, time);
}

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  const Extent tile =
      permutation.routed() ? kTall : fastest_tile(permutation.extent(), gpu_of(call).sm_count);
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    using Block = typename decltype(type)::Type;
    if constexpr (kTakes<Block>) {
      const int64_t width = permutation.weight.width;
      LOCKSTEP_ASSERT(width % kChunk == 0 || Block::kGroups == 1);
      if (width % kChunk == 0) {
        multiply_in_ring(call, QuantisedWork<Block, false>(tile, call, width), permutation,
                         epilogue);
      } else if constexpr (Block::kGroups == 1) {
        multiply_in_ring(call, QuantisedWork<Block, true>(tile, call, width), permutation,
                         epilogue);
      }
    }
  });
}

bool takes_type(DType dtype) {
  bool takes = false;
  with_block_type(dtype, [&](auto type) { takes = kTakes<typename decltype(type)::Type>; });
  return takes;
}

}  // namespace

void add_wgmma_quantised_kernels(Kernels& kernels) {
  const MatmulMethod method{.name = "wgmma",
                            .downcast = Downcast::kInt8Activations,
                            .multiply = multiply,
                            .scratch = activation_panel_bytes,
                            .token_tiles = {kPanelRows, kExpertTile},
                            .takes_type = takes_type};
  add_matmul(kernels, method);
  add_expert_matmul(kernels, method);
}

}  // namespace lockstep::cuda
