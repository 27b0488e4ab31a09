// Q16 weights times many tokens, on wgmma. A warpgroup has 64 rows, and sums a whole chunk in
// integers.
#include "engine/backends/cuda/hopper/ring.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kTileRows = kConsumerWarps * kWarpRows;
constexpr int kRowPanels = kTileRows / SlicedLayout::kRows;
constexpr int kPieceTile = 8 * kPieceBytes;
constexpr int kLowSlices = BlockQ16::kSlicePieces * kPieceTile;

/// A stage is one block.
template <int Tokens>
struct SlicedWork {
  static constexpr int kParts = Tokens / SlicedActivations::kTokens;

  struct Stage {
    struct alignas(128) Weights {
      SlicedPanel panel;
    };

    decltype(SlicedActivations::quants) quants[kParts];
    decltype(SlicedActivations::scales) scales[kParts];
    Weights weights[kRowPanels];
  };
  static constexpr size_t kWeightsOffset = sizeof(Stage::quants) + sizeof(Stage::scales);
  static_assert(kWeightsOffset + sizeof(Stage::weights) == sizeof(Stage));

  static __device__ __forceinline__ uint32_t copied_bytes() {
    return kRowPanels * sizeof(SlicedPanel) + kParts * sizeof(SlicedActivations);
  }

  /// Of a panel of rows, or of the quants or scales of some tokens. Past the last row it is the
  /// last panel again.
  __device__ __forceinline__ RingCopy copy(int index, RingTile at,
                                           const TokenPermutation& permutation) const {
    if (index < kRowPanels) {
      const int64_t panel = min64(at.first_row / SlicedLayout::kRows + index,
                                  (permutation.weight.shape[0] - 1) / SlicedLayout::kRows);
      return {permutation.matrix_of(at.assignment) + panel * steps * sizeof(SlicedPanel),
              sizeof(SlicedPanel),
              static_cast<uint32_t>(kWeightsOffset + index * sizeof(typename Stage::Weights)),
              sizeof(SlicedPanel)};
    }
    const int part = (index - kRowPanels) / 2;
    const bool of_scales = index % 2 == 1;
    const SlicedActivations* own =
        x + (int64_t{at.first_slot} / SlicedActivations::kTokens + part) * steps;
    const uint32_t bytes = of_scales ? sizeof(own->scales) : sizeof(own->quants);
    return {reinterpret_cast<const std::byte*>(own) + (of_scales ? sizeof(own->quants) : 0),
            sizeof(SlicedActivations),
            static_cast<uint32_t>(of_scales ? sizeof(Stage::quants) : 0) + part * bytes,
            part < kParts ? bytes : 0};
  }

  __device__ __forceinline__ void multiply(Ring& ring, RingTile at, int warp,
                                           const TokenPermutation& permutation,
                                           const Epilogue& y) const {
    float totals[1][2][Tokens / 4] = {};
#pragma unroll 1
    for (int first = 0; first < steps; first += BlockQ16::kChunkBlocks) {
      add_chunk(ring, min(BlockQ16::kChunkBlocks, steps - first), warp, totals[0]);
    }
    store_fragments(totals, at.first_row + warp * kWarpRows, at.first_slot, Ring::turned_sums(),
                    permutation, y);
  }

  static __device__ __forceinline__ void start_block(const Stage& stage, int warp, bool adds,
                                                     int32_t (&highs)[Tokens / 2],
                                                     int32_t (&mixed)[Tokens / 2]) {
    const WgmmaOperand rows(&stage.weights[warp / kGroupWarps * kRowPanels / 2], kPieceTile,
                            sizeof(stage.weights[0]));
    const WgmmaOperand tokens(stage.quants, kPieceTile, 2 * kLowSlices);
    wgmma_fence();
#pragma unroll
    for (int at = 0; at < kLowSlices; at += 2 * kPieceTile) {
      wgmma_s8(highs, rows.at(at), tokens.at(at), adds || at > 0);
      wgmma_s8(mixed, rows.at(at), tokens.at(kLowSlices + at), adds || at > 0);
      wgmma_s8(mixed, rows.at(kLowSlices + at), tokens.at(at), true);
    }
    wgmma_commit();
  }

  static __device__ __forceinline__ void add_chunk(Ring& ring, int count, int warp,
                                                   float (&totals)[2][Tokens / 4]) {
    int32_t highs[Tokens / 2];
    int32_t mixed[Tokens / 2];
    ring.await();
    start_block(*reinterpret_cast<const Stage*>(ring.stage()), warp, false, highs, mixed);
#pragma unroll 1
    for (int block = 1; block < count; ++block) {
      const Ring earlier = ring;
      ring.advance();
      ring.await();
      start_block(*reinterpret_cast<const Stage*>(ring.stage()), warp, true, highs, mixed);
      wgmma_wait<1>();
      earlier.release();
    }
    const Stage& last = *reinterpret_cast<const Stage*>(ring.stage());
    float row_scales[2];
    for (int r = 0; r < 2; ++r) {
      row_scales[r] = BlockQ16::widen_scale<float>(
          uint32_t{last.weights[2 * warp + r].panel.scales(0)[threadIdx.x / 4].bits});
    }
    wgmma_wait<0>();
    pin(highs);
    pin(mixed);
#pragma unroll
    for (int tile = 0; tile < Tokens / 8; ++tile) {
      const Pack<float, 2> scales = pack_at<2>(&last.scales[0][0] + tile * 8 + threadIdx.x % 4 * 2);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto integer = static_cast<float>(256 * highs[4 * tile + i] + mixed[4 * tile + i]);
        totals[i / 2][2 * tile + i % 2] +=
            sliced_sum(integer, row_scales[i / 2], scales.values[i % 2]);
      }
    }
    ring.release();
    ring.advance();
  }

  const SlicedActivations* x;
  int steps;
  static constexpr bool kIsRagged = false;
  Extent tile{kTileRows, Tokens};
  int stage_bytes = sizeof(Stage);
};

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  const auto* x = reinterpret_cast<const SlicedActivations*>(call.scratch);
  const auto blocks = static_cast<int>(permutation.weight.width / BlockQ16::kValues);
  const SlicedWork<kExpertTile> narrow{x, blocks};
  const SlicedWork<2 * kExpertTile> wide{x, blocks};
  // The narrow tile takes 2/3 of the wide one's time for half its work.
  const auto waves = [&](Extent tile) {
    return permutation.extent().waves(tile, gpu_of(call).sm_count);
  };
  if (permutation.routed() || 2 * waves(narrow.tile) < 3 * waves(wide.tile)) {
    multiply_in_ring(call, narrow, permutation, epilogue);
  } else {
    multiply_in_ring(call, wide, permutation, epilogue);
  }
}

}  // namespace

void add_wgmma_sliced_kernels(Kernels& kernels) {
  const MatmulMethod method{.name = "sliced_wgmma",
                            .downcast = Downcast::kInt16Activations,
                            .multiply = multiply,
                            .scratch = activation_panel_bytes,
                            .token_tiles = {kExpertTile}};
  add_matmul(kernels, method);
  add_expert_matmul(kernels, method);
}

}  // namespace lockstep::cuda
