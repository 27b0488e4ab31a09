// Quantised blocks as GGUF stores them: where each format keeps its bits. groups.h reads them.
//
// A block is one or eight groups of 32 weights. Each weight has a level, an unsigned number of a
// few bits in `quants`. A group's factors come from `scales`, and in some formats from `aux`.
// `aux` holds packed sub-scales, or in Q5_0 and Q5_1 the high bits of the levels.
//
// The factors are written once for any Reader (see groups.h), which may hold many rows at a time.
#pragma once

#include <array>
#include <cstdint>

#include "engine/math/scalar.h"
#include "engine/tensor/block_format.h"
#include "engine/tensor/codebook_blocks.h"

namespace lockstep {

/// The 16 integers of IQ4_NL and IQ4_XS.
struct NonLinearTable {
  static constexpr std::array<int, 16> kIntegers = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                    1,    13,   25,  38,  53,  69,  89,  113};
};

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

struct BlockIq4Nl : NibbleFormat<DType::kIq4Nl, 0, 0>, NonLinearTable {
  static constexpr bool kTabled = true;

  Half scales[1];
  uint8_t quants[16];
};

/// MXFP4's E8M0 scale, for integers that are twice its E2M1 values: 2^(bits - 128). As in ggml, 255
/// is a number too.
struct Exponent {
  /// For one row, or for many in the lanes of a vector.
  template <typename Float, typename Word>
  static LOCKSTEP_INLINE Float widen(Word bits) {
    using math::maximum;
    // The second is right for 0 and 1, which are subnormal, and is the larger only there.
    return maximum(bit_cast<Float>((bits + ~0U) << 23), bit_cast<Float>((bits + 1U) << 21));
  }

  uint8_t bits;
};

LOCKSTEP_INLINE float widen(Exponent scale) {
  return Exponent::widen<float>(uint32_t{scale.bits});
}

struct BlockMxfp4 : NibbleFormat<DType::kMxfp4, 0, 0> {
  static constexpr bool kTabled = true;
  static constexpr std::array<int, 16> kIntegers = {0, 1,  2,  3,  4,  6,  8,  12,
                                                    0, -1, -2, -3, -4, -6, -8, -12};
  static constexpr int kTableBits = 5;

  Exponent scales[1];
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

struct BlockIq4Xs : BlockFormat<DType::kIq4Xs, 8, 4>, NonLinearTable {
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

template <typename... First, typename... Second>
BlockList<First..., Second...> joined(BlockList<First...>, BlockList<Second...>);

using CodebookBlocks =
    BlockList<BlockIq1S, BlockIq1M, BlockIq2Xxs, BlockIq2Xs, BlockIq2S, BlockIq3Xxs, BlockIq3S>;

/// Every format whose activations are int8, in the order of DType.
using AllBlocks = decltype(joined(
    BlockList<BlockQ8_0, BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ2K, BlockQ3K, BlockQ4K,
              BlockQ5K, BlockQ6K, BlockIq4Nl, BlockIq4Xs, BlockMxfp4>{},
    CodebookBlocks{}));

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
