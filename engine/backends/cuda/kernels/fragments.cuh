// One warp's step on the tensor cores: a group of 32 rows times up to 32 tokens. One int8 mma
// covers exactly one group, or half, so its integer sums equal those of any other kernel. The float
// steps around it follow the exact order.
#pragma once

#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {

inline constexpr int kMmaTokens = 8;  ///< The tokens of one mma: an n8 tile.

/// Lane 4g + t has rows g + 8r and tokens 8 (c / 2) + 2t + c % 2 of its warp's panels, at [r][c].
template <int N8Tiles>
using AccumulatorFragment = float[4][2 * N8Tiles];

/// The token and row of element `i` of this lane's AccumulatorFragment, counted row by row.
template <int N8Tiles>
__device__ __forceinline__ int2 token_and_row(int i) {
  const int lane = static_cast<int>(threadIdx.x);
  const int c = i % (2 * N8Tiles);
  return {c / 2 * kMmaTokens + lane % 4 * 2 + c % 2, lane / 4 + i / (2 * N8Tiles) * 8};
}

/// The two halves of a group, for a lane's four rows or n8 tiles.
using Halves = Four<uint32_t>[2];

// Loaders for panels in shared and in global memory. A piece is 32 rows of 16 bytes. From it, lane
// 4g + t loads word t of the first `Count` of rows g, g + 8, g + 16 and g + 24.

struct InShared {
  template <int Count>
  static LOCKSTEP_INLINE Four<uint32_t> load(const void* piece, unsigned lane) {
    return ldmatrix_x4(static_cast<const uint4*>(piece) + lane);
  }

  /// Loads two pieces. An mma wants its operands in neighbouring registers: a column's two halves,
  /// but a half's two rows.
  template <int Count, bool Columns>
  static __device__ __forceinline__ void load(const void* pieces, Halves& halves) {
    const auto half_of = [](unsigned matrix) { return Columns ? matrix % 2 : matrix / 2; };
    const auto row_of = [](unsigned matrix) { return Columns ? matrix / 2 : matrix % 2; };
    const unsigned own = half_of(threadIdx.x / 8) * kPanelRows + row_of(threadIdx.x / 8) * 8;
#pragma unroll
    for (int r = 0; r < Count; r += 2) {
      const Four<uint32_t> words = load<4>(pieces, own + r * 8 + threadIdx.x % 8);
      for (unsigned matrix = 0; matrix < 4; ++matrix) {
        halves[half_of(matrix)].values[r + row_of(matrix)] = words.values[matrix];
      }
    }
  }
};

struct InGlobal {
  template <int Count>
  static LOCKSTEP_INLINE Four<uint32_t> load(const void* piece, unsigned lane) {
    Four<uint32_t> words{};
    for (int r = 0; r < Count; ++r) {
      words.values[r] = static_cast<const uint32_t*>(piece)[r * kWarp + lane];
    }
    return words;
  }

  template <int Count, bool Columns>
  static __device__ __forceinline__ void load(const void* pieces, Halves& halves) {
    for (int half = 0; half < 2; ++half) {
      halves[half] =
          load<Count>(static_cast<const uint4*>(pieces) + int64_t{half} * kPanelRows, threadIdx.x);
    }
  }
};

/// The four rows of a panel that lane 4g + t has. It can be asked for word t alone.
template <typename Block, typename Memory>
struct FragmentReader {
  using Word = Four<uint32_t>;
  using Float = Four<float>;

  /// Once the loops are unrolled, the compiler knows whether this piece was just loaded.
  LOCKSTEP_INLINE Word quants(int piece, int /*word*/) const {
    if (piece != last_piece) {
      last_piece = piece;
      last_words = Memory::template load<4>(panel.quants[piece], lane);
    }
    return last_words;
  }

  LOCKSTEP_INLINE Word aux_word(int index) const {
    const uint4 words = reinterpret_cast<const uint4*>(panel.aux(index))[lane / 4];
    return bit_cast<Word>(words);
  }

  LOCKSTEP_INLINE Float scale(int index) const {
    using Scale = ScaleOf<Block>;
    using Bits = std::conditional_t<sizeof(Scale) == 1, uint32_t, ushort4>;
    const auto four =
        bit_cast<Four<Scale>>(reinterpret_cast<const Bits*>(panel.scales(index))[lane / 4]);
    return {widen(four.values[0]), widen(four.values[1]), widen(four.values[2]),
            widen(four.values[3])};
  }

  template <typename Book>
  static LOCKSTEP_INLINE Word codeword(Word indices) {
    for (uint32_t& each : indices.values) {
      each = RowReader::codeword<Book>(each);
    }
    return indices;
  }

  template <typename Table>
  static LOCKSTEP_INLINE Word table_lookup(Word indices) {
    for (uint32_t& each : indices.values) {
      each = RowReader::table_lookup<Table>(each);
    }
    return indices;
  }

  const Panel<Block>& panel;
  unsigned lane;
  mutable int last_piece = -1;
  mutable Word last_words{};
};

/// The factors of a lane's four rows. A long block's factors take some work, so the four lanes that
/// have the same rows each find one row's, and exchange them by shuffles.
template <typename Block, typename Memory>
__device__ __forceinline__ void find_factors(const FragmentReader<Block, Memory>& block, int group,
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

/// A group of a panel's weights in a warp's registers, for any number of tokens to use. Their
/// integers are times 2^kLevelShift if they are `Shifted`, which is quicker to unpack.
template <typename Block, typename Memory, bool Shifted = true>
class GroupWeights {
 public:
  GroupWeights() = default;
  __device__ __forceinline__ GroupWeights(const Panel<Block>& panel, int group) {
    const FragmentReader<Block, Memory> block{panel, threadIdx.x};
    if constexpr (Block::kType == DType::kQ8_0) {
      Memory::template load<4, false>(panel.quants, words_);
    } else {
      for (int half = 0; half < 2; ++half) {
        words_[half] =
            signed_weights<Block, Shifted>(block, group, half, static_cast<int>(threadIdx.x % 4));
      }
    }
    find_factors(block, group, factors_);
  }

  /// This lane's rows r and r + 1, as an operand of a tensor core.
  __device__ __forceinline__ uint4 rows(int r) const {
    return {words_[0].values[r], words_[0].values[r + 1], words_[1].values[r],
            words_[1].values[r + 1]};
  }
  __device__ __forceinline__ const GroupFactors<float>& factors(int r) const { return factors_[r]; }

  /// Takes the group's step for the first 8 * `N8Tiles` of the panel's tokens.
  template <int N8Tiles>
  __device__ __forceinline__ void add(const ActivationPanel<Block::kOffsets>& x,
                                      AccumulatorFragment<N8Tiles>& sums) const {
    constexpr int kAtOnce = N8Tiles == 1 ? 2 : 4;
    Halves quants;
    Memory::template load<N8Tiles, true>(x.quants, quants);
#pragma unroll
    for (int first = 0; first < 2 * N8Tiles; first += kAtOnce) {
      Pack<float, kAtOnce> tokens[1 + Block::kOffsets];
      for (int index = 0; index <= Block::kOffsets; ++index) {
        tokens[index] = pack_at<kAtOnce>(&x.factors[index][threadIdx.x % 4 * 8 + first]);
      }
#pragma unroll
      for (int tile = 0; tile < kAtOnce; ++tile) {
        const int r = tile % 2 * 2;
        const int c = tile / 2 * 2;
        const int n8_tile = (first + c) / 2;
        Four<int32_t> dots[kGroupParts<Block>];
        multiply(r, {quants[0].values[n8_tile], quants[1].values[n8_tile]}, dots);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          GroupOperand<float> operand{{dot_value<Block>(dots[0].values[i]),
                                       dot_value<Block>(dots[kGroupParts<Block> - 1].values[i])},
                                      tokens[0].values[c + i % 2]};
          for (int part = 0; part < Block::kOffsets; ++part) {
            operand.sums[part] = tokens[1 + part].values[c + i % 2];
          }
          float& sum = sums[r + i / 2][first + c + i % 2];
          sum = add_group<Block>(sum, factors_[r + i / 2], operand);
        }
      }
    }
  }

 private:
  /// This lane's rows r and r + 1 times an n8 tile, over the whole group or over each half.
  __device__ __forceinline__ void multiply(int r, uint2 n8_tile,
                                           Four<int32_t> (&dots)[kGroupParts<Block>]) const {
    if constexpr (Block::kHalved) {
      dots[0] = mma_s8(uint2{rows(r).x, rows(r).y}, n8_tile.x, dot_start<Block>());
      dots[1] = mma_s8(uint2{rows(r).z, rows(r).w}, n8_tile.y, dot_start<Block>());
    } else {
      Four<int32_t> start;
      for (int32_t& each : start.values) {
        each = dot_start<Block>();
      }
      dots[0] = mma_s8(rows(r), n8_tile, start);
    }
  }

  Halves words_;
  GroupFactors<float> factors_[4];
};

}  // namespace lockstep::cuda
