// Quantised blocks as GGUF stores them: where each format keeps its bits. groups.h reads them.
//
// A block is one or eight groups of 32 weights. Each weight has a level, an unsigned number of a
// few bits in `quants`. A group's factors come from `scales`, and in some formats from `aux`.
// `aux` holds packed sub-scales, or in Q5_0 and Q5_1 the high bits of the levels.
//
// The factors are written once for any Reader (see groups.h), which may hold many rows at a time.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"
#include "engine/tensor/dtype.h"
#include "engine/tensor/half.h"

namespace lockstep {

/// `quants` is a run of pieces. A piece has a byte for each of the 16 weights in half a group.
inline constexpr int kPieceBytes = 16;

/// Some bits of each byte of a piece, from `shift` up.
struct BitPlane {
  int piece;
  int shift;
};

/// A weight is `scale * multiplier * integer + offset`, with those of its half of the group.
template <typename Float>
struct GroupFactors {
  Float scale;
  Float offsets[2];      ///< As many as the format has.
  Float multipliers[2];  ///< Integers, in a format with kHalved.
};

/// What a format declares, with the usual answers.
template <DType Type, int Groups, int LowBits, int HighBits = 0>
struct BlockFormat {
  static constexpr DType kType = Type;
  static constexpr int kGroups = Groups;
  static constexpr int kLowBits = LowBits;    ///< In the plane low(group, half).
  static constexpr int kHighBits = HighBits;  ///< In high(group, half), or else in `aux`.
  /// With none, the integer is the level less the middle of its range; else it is the level.
  static constexpr int kOffsets = 0;
  static constexpr bool kHalved = false;
  static constexpr bool kTabled = false;  ///< The low bits choose an 8-bit level from a table.
};

template <typename Word>
LOCKSTEP_INLINE Word bit_field(Word word, int shift, int bits) {
  return (word >> shift) & ((1U << bits) - 1);
}

template <typename Reader>
using FactorsOf = GroupFactors<typename Reader::Float>;

/// The formats of one group, whose byte j has weights j and j + 16.
template <DType Type, int HighBits, int Offsets>
struct NibbleFormat : BlockFormat<Type, 1, 4, HighBits> {
  static constexpr int kOffsets = Offsets;

  static LOCKSTEP_INLINE BitPlane low(int /*group*/, int half) { return {0, 4 * half}; }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int /*group*/) {
    return {block.scale(0), {block.scale(Offsets)}};
  }
};

/// The bytes are signed, and a file may hold -128.
struct BlockQ8_0 : BlockFormat<DType::kQ8_0, 1, 8> {
  static LOCKSTEP_INLINE BitPlane low(int /*group*/, int half) { return {half, 0}; }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int /*group*/) {
    return {block.scale(0)};
  }

  Half scales[1];
  uint8_t quants[32];
};

struct BlockQ4_0 : NibbleFormat<DType::kQ4_0, 0, 0> {
  Half scales[1];
  uint8_t quants[16];
};

struct BlockQ4_1 : NibbleFormat<DType::kQ4_1, 0, 1> {
  Half scales[2];
  uint8_t quants[16];
};

struct BlockQ5_0 : NibbleFormat<DType::kQ5_0, 1, 0> {
  Half scales[1];
  uint8_t aux[4];  ///< Bit i is the high bit of weight i.
  uint8_t quants[16];
};

struct BlockQ5_1 : NibbleFormat<DType::kQ5_1, 1, 1> {
  Half scales[2];
  uint8_t aux[4];
  uint8_t quants[16];
};

struct BlockIq4Nl : NibbleFormat<DType::kIq4Nl, 0, 0> {
  static constexpr bool kTabled = true;

  Half scales[1];
  uint8_t quants[16];
};

/// Q4_K and Q5_K: a 6-bit multiple of the first scale, less one of the second. Words 0 and 1 hold
/// those of groups 0 to 3. The others have their low bits in word 2, and their high bits in what
/// the first two leave free.
template <DType Type, int HighBits>
struct SixBitFormat : BlockFormat<Type, 8, 4, HighBits> {
  static constexpr int kOffsets = 1;

  static LOCKSTEP_INLINE BitPlane low(int group, int half) {
    return {2 * HighBits + group / 2 * 2 + half, group % 2 * 4};
  }
  static LOCKSTEP_INLINE BitPlane high(int group, int half) { return {half, group}; }

  template <typename Reader>
  static LOCKSTEP_INLINE auto multiple(const Reader& block, int group, int which) {
    const auto four = group < 4 ? block.aux_word(which)
                                : ((block.aux_word(2) >> (4 * which)) & 0x0F0F0F0FU) |
                                      ((block.aux_word(which) >> 2) & 0x30303030U);
    return block.scale(which) * Reader::real(bit_field(four, group % 4 * 8, 6));
  }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int group) {
    using Float = typename Reader::Float;
    return {multiple(block, group, 0), {Float(-0.0F) - multiple(block, group, 1)}};
  }
};

struct BlockQ4K : SixBitFormat<DType::kQ4K, 0> {
  Half scales[2];
  uint8_t aux[12];
  uint8_t quants[128];
};

struct BlockQ5K : SixBitFormat<DType::kQ5K, 1> {
  Half scales[2];
  uint8_t aux[12];
  uint8_t quants[160];
};

struct BlockQ6K : BlockFormat<DType::kQ6K, 8, 4, 2> {
  static constexpr bool kHalved = true;

  static LOCKSTEP_INLINE BitPlane low(int group, int half) {
    return {group / 4 * 4 + group % 2 * 2 + half, group % 4 / 2 * 4};
  }
  static LOCKSTEP_INLINE BitPlane high(int group, int half) {
    return {8 + group / 4 * 2 + half, group % 4 * 2};
  }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int group) {
    const typename Reader::Float middle(128.0F);
    const auto pair = (block.aux_word(group / 2) ^ 0x80808080U) >> (group % 2 * 16);
    return {block.scale(0),
            {},
            {Reader::real(bit_field(pair, 0, 8)) - middle,
             Reader::real(bit_field(pair, 8, 8)) - middle}};
  }

  uint8_t quants[192];
  uint8_t aux[16];  ///< A signed multiplier for each half group.
  Half scales[1];
};

struct BlockQ3K : BlockFormat<DType::kQ3K, 8, 2, 1> {
  static constexpr bool kHalved = true;

  static LOCKSTEP_INLINE BitPlane low(int group, int half) {
    return {2 + group / 4 * 2 + half, group % 4 * 2};
  }
  static LOCKSTEP_INLINE BitPlane high(int group, int half) { return {half, group}; }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int group) {
    const typename Reader::Float middle(32.0F);
    const auto four = ((block.aux_word(group / 2 % 2) >> (group / 4 * 4)) & 0x0F0F0F0FU) |
                      (((block.aux_word(2) >> (group / 2 * 2)) & 0x03030303U) << 4);
    return {block.scale(0),
            {},
            {Reader::real(bit_field(four, group % 2 * 16, 8)) - middle,
             Reader::real(bit_field(four, group % 2 * 16 + 8, 8)) - middle}};
  }

  uint8_t quants[96];
  uint8_t aux[12];  ///< 16 multipliers plus 32: their low four bits, then their high two.
  Half scales[1];
};

struct BlockQ2K : BlockFormat<DType::kQ2K, 8, 2> {
  static constexpr int kOffsets = 2;
  static constexpr bool kHalved = true;

  static LOCKSTEP_INLINE BitPlane low(int group, int half) {
    return {group / 4 * 2 + half, group % 4 * 2};
  }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int group) {
    const auto pair = block.aux_word(group / 2) >> (group % 2 * 16);
    const auto unit = typename Reader::Float(-0.0F) - block.scale(1);
    return {
        block.scale(0),
        {unit * Reader::real(bit_field(pair, 4, 4)), unit * Reader::real(bit_field(pair, 12, 4))},
        {Reader::real(bit_field(pair, 0, 4)), Reader::real(bit_field(pair, 8, 4))}};
  }

  uint8_t aux[16];  ///< For each half group: a multiplier, and above it that of the offset.
  uint8_t quants[64];
  Half scales[2];
};

struct BlockIq4Xs : BlockFormat<DType::kIq4Xs, 8, 4> {
  static constexpr bool kTabled = true;

  static LOCKSTEP_INLINE BitPlane low(int group, int half) { return {group, 4 * half}; }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int group) {
    const auto multiple = bit_field(block.aux_word(0), 4 * group, 4) |
                          (bit_field(block.scale_bits(1), 2 * group, 2) << 4);
    return {block.scale(0) * (Reader::real(multiple) - typename Reader::Float(32.0F))};
  }

  Half scales[2];  ///< The second is no number: it holds the multiples' high two bits.
  uint8_t aux[4];  ///< The low four bits of each group's multiple, plus 32.
  uint8_t quants[128];
};

template <typename... Blocks>
struct BlockList {};

/// Every format whose activations are int8, in the order of DType.
using AllBlocks = BlockList<BlockQ8_0, BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ2K,
                            BlockQ3K, BlockQ4K, BlockQ5K, BlockQ6K, BlockIq4Nl, BlockIq4Xs>;

template <typename Stored>
struct Tag {
  using Type = Stored;
};

/// Calls `action(Tag<Block>{})` if `dtype` is one of those.
template <typename Action, typename... Blocks>
void with_block_type(DType dtype, const Action& action, BlockList<Blocks...> /*formats*/) {
  ((dtype == Blocks::kType ? action(Tag<Blocks>{}) : void()), ...);
}

template <typename Action>
void with_block_type(DType dtype, const Action& action) {
  with_block_type(dtype, action, AllBlocks{});
}

}  // namespace lockstep
