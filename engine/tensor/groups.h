// Reading a group of 32 quantised weights, in one source for files, SIMD panels and the GPU.
//
// A Reader holds a block of one row, or of many in the lanes of its types Word and Float:
//
//   quants(piece, word)   four bytes of a piece
//   aux_word(index)         four bytes of `aux`
//   scale(index)          one of `scales`, widened; scale_bits(index) gives it as it is
//   real(word)            a small integer as a float
//   table_lookup(word)         for each byte below 16, that entry of kLevelTable
#pragma once

#include <cstdint>

#include "engine/tensor/blocks.h"

namespace lockstep {

/// The 16 levels of IQ4_NL and IQ4_XS, a byte each from the lowest: -127, -104, -83, -65, -49, -35,
/// -22, -10, 1, 13, 25, 38, 53, 69, 89 and 113, plus 128.
inline constexpr uint64_t kLevelTableLow = 0x766A5D4F3F2D1801U;
inline constexpr uint64_t kLevelTableHigh = 0xF1D9C5B5A6998D81U;

template <typename Block>
inline constexpr int64_t kBlockValues = Block::kGroups* kBlockSize;

template <typename Block>
inline constexpr int kPieces = sizeof(Block::quants) / kPieceBytes;

template <typename Block>
inline constexpr int kScales = sizeof(Block::scales) / sizeof(Half);

template <typename Block>
inline constexpr int kAuxBytes = (sizeof(Block) - sizeof(Block::quants) - sizeof(Block::scales)) /
                                 4;

template <typename Block>
inline constexpr int kLevelBits = Block::kTabled ? 8 : Block::kLowBits + Block::kHighBits;

/// The level of the integer zero.
template <typename Block>
inline constexpr int kZeroLevel = Block::kOffsets > 0 ? 0 : 1 << (kLevelBits<Block> - 1);

/// The runs of a group that have factors of their own.
template <typename Block>
inline constexpr int kGroupParts = Block::kHalved ? 2 : 1;

template <int Bits, typename Reader>
LOCKSTEP_INLINE auto plane_bits(const Reader& block, BitPlane plane, int word) {
  return (block.quants(plane.piece, word) >> plane.shift) & (((1U << Bits) - 1) * 0x01010101U);
}

/// The levels of weights 4 word to 4 word + 3 of half a group, a byte each.
template <typename Block, typename Reader>
LOCKSTEP_INLINE typename Reader::Word group_levels(const Reader& block, int group, int half,
                                                   int word) {
  const auto low = plane_bits<Block::kLowBits>(block, Block::low(group, half), word);
  if constexpr (Block::kLowBits == 8) {
    return low ^ 0x80808080U;
  } else if constexpr (Block::kTabled) {
    return Reader::table_lookup(low);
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

  static LOCKSTEP_INLINE uint32_t table_lookup(uint32_t indices) {
#ifdef __CUDA_ARCH__
    // A permutation picks four of eight bytes, by the digits of a 16-bit selector.
    const uint32_t digits = __byte_perm(indices | indices >> 4U, 0, 0x4420);
    const uint32_t low = __byte_perm(kLevelTableLow & ~0U, kLevelTableLow >> 32U, digits & 0x7777U);
    const uint32_t high =
        __byte_perm(kLevelTableHigh & ~0U, kLevelTableHigh >> 32U, digits & 0x7777U);
    return __byte_perm(low, high, 0x3210U | (digits >> 1U & 0x4444U));
#else
    uint32_t levels = 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const uint32_t index = bit_field(indices, shift, 4);
      const uint64_t eight = index < 8 ? kLevelTableLow : kLevelTableHigh;
      levels |= static_cast<uint32_t>(eight >> (index % 8 * 8) & 0xFFU) << shift;
    }
    return levels;
#endif
  }
};

/// A block as it lies in a file.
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
