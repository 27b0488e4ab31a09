// Reading a group of 32 quantised weights, in one source for files, SIMD panels and the GPU.
//
// A Reader holds a block of one row, or of many in the lanes of its types Word and Float:
//
//   quants(piece, word)   four bytes of a piece
//   aux_word(index)         four bytes of `aux`
//   scale(index)          one of `scales`, widened; scale_bits(index) gives it as it is
//   real(word)            a small integer as a float
//   table_lookup<Table>(word)   for each byte below 16, that entry of a ByteTable
//   codeword<Book>(word)   that entry of a SpreadCodebook
#pragma once

#include <cstdint>
#include <type_traits>

#include "engine/tensor/blocks.h"

namespace lockstep {

template <typename Block>
inline constexpr int64_t kBlockValues = Block::kGroups* kBlockSize;

template <typename Block>
constexpr int count_pieces() {
  if constexpr (kHasCodebook<Block>) {
    return 0;
  } else {
    return sizeof(Block::quants) / kPieceBytes;
  }
}

template <typename Block>
inline constexpr int kPieces = count_pieces<Block>();

template <typename Block>
using ScaleOf = std::remove_extent_t<decltype(Block::scales)>;

template <typename Block>
inline constexpr int kScales = std::extent_v<decltype(Block::scales)>;

template <typename Block>
inline constexpr int kAuxBytes = (sizeof(Block) - sizeof(Block::scales) -
                                  size_t{kPieceBytes} * kPieces<Block>) /
                                 4;

template <typename Block>
inline constexpr int kLevelBits =
    Block::kTabled ? Block::kTableBits : Block::kLowBits + Block::kHighBits;

/// The level of the integer zero.
template <typename Block>
inline constexpr int kZeroLevel = Block::kOffsets > 0 ? 0 : 1 << (kLevelBits<Block> - 1);

/// The runs of a group that have factors of their own.
template <typename Block>
inline constexpr int kGroupParts = Block::kHalved ? 2 : 1;

/// A tabled format's integers plus `Zero`, a byte each from the lowest.
template <typename Block, int Zero = kZeroLevel<Block>>
struct ByteTable {
  static constexpr int kSize = Block::kIntegers.size();

  static constexpr uint64_t eight_from(int first) {
    uint64_t bytes = 0;
    for (int i = first; i < first + 8 && i < kSize; ++i) {
      bytes |= uint64_t{static_cast<uint8_t>(Block::kIntegers[i] + Zero)} << (i % 8 * 8);
    }
    return bytes;
  }

  static constexpr uint64_t kLow = eight_from(0);
  static constexpr uint64_t kHigh = eight_from(8);
};

template <int Bits, typename Reader>
LOCKSTEP_INLINE auto plane_bits(const Reader& block, BitPlane plane, int word) {
  return (block.quants(plane.piece, word) >> plane.shift) & (((1U << Bits) - 1) * 0x01010101U);
}

/// The low bits of weights 4 word to 4 word + 3 of half a group, a byte each.
template <typename Block, typename Reader>
LOCKSTEP_INLINE typename Reader::Word low_bits(const Reader& block, int group, int half, int word) {
  if constexpr (kHasCodebook<Block>) {
    using Book = typename Block::Codebook;
    const int quad = 4 * half + word;
    const int in_group = quad / (Book::kLength / 4);
    const auto pair = Block::indices(block, group * Block::kGroupPairs + in_group / 2);
    const auto codeword = Reader::template codeword<Book>(bit_field(pair, in_group % 2 * 16, 16));
    return table_places<Block>(codeword, Block::signs(block, group), quad);
  } else {
    return plane_bits<Block::kLowBits>(block, Block::low(group, half), word);
  }
}

/// The levels of the same weights.
template <typename Block, typename Reader>
LOCKSTEP_INLINE typename Reader::Word group_levels(const Reader& block, int group, int half,
                                                   int word) {
  const auto low = low_bits<Block>(block, group, half, word);
  if constexpr (Block::kLowBits == 8) {
    return low ^ 0x80808080U;
  } else if constexpr (Block::kTabled) {
    return Reader::template table_lookup<ByteTable<Block>>(low);
  } else if constexpr (Block::kHighBits == 0) {
    return low;
  } else if constexpr (Block::kGroups == 1) {
    // The product has four copies of the bits, 7 apart, so bit b of the four lands on 8 b + 4.
    const auto four = bit_field(block.aux_word(0), 16 * half + 4 * word, 4);
    return low | ((four * 0x02040810U) & 0x10101010U);
  } else {
    return low |
           (plane_bits<Block::kHighBits>(block, Block::high(group, half), word) << Block::kLowBits);
  }
}

/// The weight of a level. The products are exact, so only an offset rounds.
template <typename Block, typename Float>
LOCKSTEP_INLINE Float level_weight(const GroupFactors<Float>& factors, int half, Float level) {
  Float weight = factors.scale;
  if constexpr (Block::kHalved) {
    weight = weight * factors.multipliers[half];
  }
  if constexpr (Block::kOffsets == 0) {
    return weight * (level - Float(static_cast<float>(kZeroLevel<Block>)));
  } else {
    return weight * level + factors.offsets[half % Block::kOffsets];
  }
}

/// What the readers of a single row share.
struct RowReader {
  using Word = uint32_t;
  using Float = float;

  static LOCKSTEP_INLINE float real(uint32_t integer) {
    return static_cast<float>(static_cast<int32_t>(integer));
  }

  template <typename Book>
  static LOCKSTEP_INLINE uint32_t codeword(uint32_t index) {
#ifdef __CUDA_ARCH__
    // In global memory, since constant memory serves a warp one address at a time.
    static constexpr SpreadCodebook<Book> kOnDevice = kSpreadCodebook<Book>;
    return __ldg(&kOnDevice.words[index]);
#else
    return kSpreadCodebook<Book>.words[index];
#endif
  }

  template <typename Table>
  static LOCKSTEP_INLINE uint32_t table_lookup(uint32_t indices) {
#ifdef __CUDA_ARCH__
    // A permutation picks four of eight bytes, by the digits of a 16-bit selector.
    const uint32_t digits = __byte_perm(indices | indices >> 4U, 0, 0x4420);
    const uint32_t low = __byte_perm(Table::kLow & ~0U, Table::kLow >> 32U, digits & 0x7777U);
    const uint32_t high = __byte_perm(Table::kHigh & ~0U, Table::kHigh >> 32U, digits & 0x7777U);
    return Table::kSize <= 8 ? low : __byte_perm(low, high, 0x3210U | (digits >> 1U & 0x4444U));
#else
    uint32_t levels = 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const uint32_t index = bit_field(indices, shift, 4);
      const uint64_t eight = index < 8 ? Table::kLow : Table::kHigh;
      levels |= static_cast<uint32_t>(eight >> (index % 8 * 8) & 0xFFU) << shift;
    }
    return levels;
#endif
  }
};

/// A block as stored_block() gives it.
template <typename Block>
struct FileReader : RowReader {
  explicit FileReader(const Block& stored) : block(stored) {}

  uint32_t quants(int piece, int word) const { return word_at(block.quants, 4 * piece + word); }
  uint32_t aux_word(int index) const { return word_at(block.aux, index); }
  float scale(int index) const { return widen(block.scales[index]); }
  uint32_t scale_bits(int index) const { return block.scales[index].bits; }

  static uint32_t word_at(const uint8_t* bytes, int64_t index) {
    uint32_t word = 0;
    __builtin_memcpy(&word, bytes + 4 * index, sizeof(word));
    return word;
  }

  const Block& block;
};

/// The level of weight `index` of one row's group.
template <typename Block, typename Reader>
LOCKSTEP_INLINE int32_t level_at(const Reader& block, int group, int index) {
  const uint32_t four = group_levels<Block>(block, group, index / kPieceBytes, index / 4 % 4);
  return static_cast<int32_t>(bit_field(four, index % 4 * 8, 8));
}

/// The 32 weights of one row's group.
template <typename Block, typename Reader>
LOCKSTEP_INLINE void decode_group(const Reader& block, int group, float* weights) {
  const GroupFactors<float> factors = Block::factors(block, group);
  for (int quad = 0; quad < kBlockSize / 4; ++quad) {
    const uint32_t four = group_levels<Block>(block, group, quad / 4, quad % 4);
    for (int i = 0; i < 4; ++i) {
      *weights++ = level_weight<Block>(factors, quad / 4, Reader::real(bit_field(four, 8 * i, 8)));
    }
  }
}

}  // namespace lockstep
