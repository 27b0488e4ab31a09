// One warp's step on the tensor cores: a group of 32 rows times 32 tokens, from shared memory.
#pragma once

#include "engine/backends/cuda/kernels/integers.cuh"
#include "engine/base/several.h"

namespace lockstep::cuda {

/// Lane 4g + t has rows g + 8r and tokens 8 (c / 2) + 2t + c % 2 of its warp's panels, at [r][c].
using Patch = float[4][8];

template <typename T>
using Four = Several<T, 4>;

/// Lane l names row l of a piece. Lane 4g + t receives word t of rows g, g + 8, g + 16 and g + 24.
LOCKSTEP_INLINE Four<uint32_t> load_fragments([[maybe_unused]] const void* row) {
  Four<uint32_t> words{};
#ifdef __CUDA_ARCH__
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.values[0]), "=r"(words.values[1]), "=r"(words.values[2]),
                 "=r"(words.values[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
#endif
  return words;
}

/// The four rows of a panel that lane 4g + t has. It can be asked for word t alone.
template <typename Block>
struct FragmentReader {
  using Word = Four<uint32_t>;
  using Float = Four<float>;

  /// Once the loops are unrolled, the compiler knows whether the piece is the last one again.
  LOCKSTEP_INLINE Word quants(int piece, int /*word*/) const {
    if (piece != last_piece) {
      last_piece = piece;
      last_words = load_fragments(panel.quants[piece][lane]);
    }
    return last_words;
  }

  LOCKSTEP_INLINE Word detail(int index) const {
    const uint4 words = reinterpret_cast<const uint4*>(panel.details(index))[lane / 4];
    return bit_cast<Word>(words);
  }

  LOCKSTEP_INLINE Float scale(int index) const {
    const ushort4 bits = reinterpret_cast<const ushort4*>(panel.scales(index))[lane / 4];
    return bit_cast<Float>(
        float4{widen(Half{bits.x}), widen(Half{bits.y}), widen(Half{bits.z}), widen(Half{bits.w})});
  }

  static LOCKSTEP_INLINE Word look_up(Word indices) {
    for (uint32_t& each : indices.values) {
      each = RowReader::look_up(each);
    }
    return indices;
  }

  const Panel<Block>& panel;
  unsigned lane;
  mutable int last_piece = -1;
  mutable Word last_words{};
};

/// Rows r and r + 1 of the fragments by their tokens `column`, over a whole group. Lane 4g + t
/// receives those two rows of tokens 2t and 2t + 1.
__device__ __forceinline__ void mma(const Four<uint32_t> (&weights)[2], int r,
                                    const Four<uint32_t> (&x)[2], int column, int32_t start,
                                    int32_t (&dots)[1][4]) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%10, %10, %10, %10};"
      : "=r"(dots[0][0]), "=r"(dots[0][1]), "=r"(dots[0][2]), "=r"(dots[0][3])
      : "r"(weights[0].values[r]), "r"(weights[0].values[r + 1]), "r"(weights[1].values[r]),
        "r"(weights[1].values[r + 1]), "r"(x[0].values[column]), "r"(x[1].values[column]),
        "r"(start));
}

/// The same over each half.
__device__ __forceinline__ void mma(const Four<uint32_t> (&weights)[2], int r,
                                    const Four<uint32_t> (&x)[2], int column, int32_t start,
                                    int32_t (&dots)[2][4]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, "
        "%7, %7, %7};"
        : "=r"(dots[half][0]), "=r"(dots[half][1]), "=r"(dots[half][2]), "=r"(dots[half][3])
        : "r"(weights[half].values[r]), "r"(weights[half].values[r + 1]),
          "r"(x[half].values[column]), "r"(start));
  }
}

/// The factors of a lane's four rows. Those of a long block take some work, so the four lanes that
/// have the same rows each find one row's, and pass them round.
template <typename Block>
__device__ __forceinline__ void find_factors(const FragmentReader<Block>& block, int group,
                                             GroupFactors<float> (&rows)[4]) {
  if constexpr (Block::kGroups == 1) {
    const GroupFactors<Four<float>> all = Block::factors(block, group);
    for (int r = 0; r < 4; ++r) {
      rows[r] = {all.scale.values[r], {all.offsets[0].values[r]}};
    }
  } else {
    const auto lane = static_cast<int>(block.lane);
    const GroupFactors<float> own =
        Block::factors(PanelRow<Block, PanelLayout>(block.panel, lane / 4 + lane % 4 * 8), group);
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      rows[r].scale = __shfl_sync(kAllLanes, own.scale, r, 4);
      for (int part = 0; part < Block::kOffsets; ++part) {
        rows[r].offsets[part] = __shfl_sync(kAllLanes, own.offsets[part], r, 4);
      }
      for (int half = 0; half < (Block::kHalved ? 2 : 0); ++half) {
        rows[r].multipliers[half] = __shfl_sync(kAllLanes, own.multipliers[half], r, 4);
      }
    }
  }
}

template <typename Block>
__device__ __forceinline__ void add_panels(const Panel<Block>& panel, int group,
                                           const ActivationPanel<Block::kOffsets>& x, Patch& sums) {
  const FragmentReader<Block> block{panel, threadIdx.x};
  const auto word = static_cast<int>(threadIdx.x % 4);
  const Four<uint32_t> weights[2] = {signed_weights<Block>(block, group, 0, word),
                                     signed_weights<Block>(block, group, 1, word)};
  const Four<uint32_t> quants[2] = {load_fragments(x.quants[0][threadIdx.x]),
                                    load_fragments(x.quants[1][threadIdx.x])};
  GroupFactors<float> factors[4];
  find_factors(block, group, factors);

#pragma unroll
  for (int first = 0; first < 8; first += 4) {
    Four<float> tokens[1 + Block::kOffsets];
    for (int index = 0; index <= Block::kOffsets; ++index) {
      tokens[index] = bit_cast<Four<float>>(
          reinterpret_cast<const float4*>(x.factors[index])[2 * word + first / 4]);
    }
#pragma unroll
    for (int tile = 0; tile < 4; ++tile) {
      const int r = tile / 2 * 2;
      const int c = tile % 2 * 2;
      int32_t dots[kGroupParts<Block>][4];
      mma(weights, r, quants, (first + c) / 2, dot_start<Block>(), dots);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        GroupOperand<float> operand{
            {dot_value<Block>(dots[0][i]), dot_value<Block>(dots[kGroupParts<Block> - 1][i])},
            tokens[0].values[c + i % 2]};
        for (int part = 0; part < Block::kOffsets; ++part) {
          operand.sums[part] = tokens[1 + part].values[c + i % 2];
        }
        float& sum = sums[r + i / 2][first + c + i % 2];
        sum = add_group<Block>(sum, factors[r + i / 2], operand);
      }
    }
  }
}

}  // namespace lockstep::cuda
