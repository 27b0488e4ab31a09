// IQ1, IQ2 and IQ3, whose weights come four or eight at a time from a codebook.
//
// A weight has a digit from its codeword, and a sign bit. The two choose an integer from the
// format's table, at 2 * digit + sign. Each group or half has an odd multiple of the block's scale.
//
// Files scatter these fields in a different way for each format, which codes.cpp knows. The
// structs here have the same bits in one arrangement that suits kernels. `aux` holds, in turn:
//
//   indices     their low bytes. Two neighbours, a pair, lie 16 bits apart in one word
//               then a plane for each higher bit, with pair p at bits p and p + 16
//   signs       a word for each group, or in IQ1 four bits. See sign_bit()
//   multiples   those that the signs leave no room for
#pragma once

#include <array>

#include "engine/tensor/block_format.h"
#include "engine/tensor/codebooks.h"

namespace lockstep {

/// Which signs a format stores, by their bits in a group.
enum class Signs : uint8_t {
  kEach = 32,
  kEven = 28,     ///< The last of each eight is left out: it makes the count of ones even.
  kPerEight = 4,  ///< Eight weights share one.
  kPerGroup = 1,
};

/// Where a group's word of signs has that of one weight. Those of four weights lie a byte apart,
/// and the last of each eight in the top four bits.
LOCKSTEP_INLINE constexpr int sign_bit(int quad, int weight) {
  return 8 * weight + quad % 2 * 4 + quad / 2;
}

/// The integers are `Unit` times the weights that a scale of one gives.
template <DType Type, typename Book, Signs Stored, bool Halved, int Unit>
struct CodebookFormat : BlockFormat<Type, 8, Book::kLength == 8 ? 3 : 4> {
  using Codebook = Book;
  static constexpr bool kHalved = Halved;
  static constexpr bool kTabled = true;
  static constexpr int kUnit = Unit;
  static constexpr int kCodewords = 8 * kBlockSize / Book::kLength;
  static constexpr int kGroupPairs = kCodewords / 16;

  static constexpr Signs kSigns = Stored;
  static constexpr int kSignBits = static_cast<int>(Stored);
  static constexpr bool kSharesSigns = Stored == Signs::kPerEight || Stored == Signs::kPerGroup;
  static constexpr int kMultipleBits = kSharesSigns ? 3 : 4;
  /// IQ1_M has room in `aux` for two bits of each multiple. The third is in its second scale.
  static constexpr int kMultipleBitsInAux = Stored == Signs::kPerEight ? 2 : kMultipleBits;

  // Positions in `aux`, in bits. The second index of a pair is 16 bits on.

  static LOCKSTEP_INLINE int index_at(int pair) { return pair / 2 * 32 + pair % 2 * 8; }

  static LOCKSTEP_INLINE int index_bit_at(int pair, int bit) {
    return bit * kCodewords + pair / 16 * 32 + pair % 16;
  }

  static LOCKSTEP_INLINE int signs_at(int group) {
    return Book::kIndexBits * kCodewords + group * (kSharesSigns ? 4 : 32);
  }

  static LOCKSTEP_INLINE int multiple_at(int group, int half) {
    constexpr int kBesideSigns = Stored == Signs::kEven || Stored == Signs::kPerGroup ? 1 : 0;
    return half < kBesideSigns
               ? signs_at(group) + kSignBits
               : signs_at(8) + kMultipleBitsInAux * (8 * (half - kBesideSigns) + group);
  }

  template <typename Reader>
  static LOCKSTEP_INLINE auto bits_from(const Reader& block, unsigned position) {
    return block.aux_word(static_cast<int>(position / 32)) >> static_cast<int>(position % 32);
  }

  /// The indices of codewords 2 pair and 2 pair + 1 of the block, in the halves of a word.
  template <typename Reader>
  static LOCKSTEP_INLINE auto indices(const Reader& block, int pair) {
    auto both = bits_from(block, index_at(pair)) & 0x00FF00FFU;
    for (int bit = 8; bit < Book::kIndexBits; ++bit) {
      const int position = index_bit_at(pair, bit);
      const auto plane = block.aux_word(position / 32);
      const int up = bit - position % 32;
      both = both | ((up > 0 ? plane << up : plane >> -up) & (0x00010001U << bit));
    }
    return both;
  }

  /// Of all 32 weights of a group.
  template <typename Reader>
  static LOCKSTEP_INLINE auto signs(const Reader& block, int group) {
    const auto stored = bits_from(block, signs_at(group)) & (~0U >> (32 - kSignBits));
    if constexpr (Stored == Signs::kEven) {
      const auto halves = stored ^ (stored << 16);
      const auto bytes = halves ^ (halves << 8);
      return stored | ((bytes ^ (bytes << 4)) & 0xF0000000U);
    } else if constexpr (kSharesSigns) {
      return stored * (Stored == Signs::kPerEight ? 0x11111111U : ~0U);
    } else {
      return stored;
    }
  }

  /// A stored m stands for 2 m + 1.
  template <typename Reader>
  static LOCKSTEP_INLINE auto multiple(const Reader& block, int group, int half) {
    auto stored = bit_field(bits_from(block, multiple_at(group, half)), 0, kMultipleBitsInAux);
    if constexpr (kMultipleBitsInAux < kMultipleBits) {
      stored = stored | (bit_field(block.scale_bits(1), 8 * half + group, 1) << kMultipleBitsInAux);
    }
    return Reader::real((stored << 1) ^ 1U);
  }

  template <typename Reader>
  static LOCKSTEP_INLINE FactorsOf<Reader> factors(const Reader& block, int group) {
    const auto scale = block.scale(0) * typename Reader::Float(1.0F / Unit);
    if constexpr (Halved) {
      return {scale, {}, {multiple(block, group, 0), multiple(block, group, 1)}};
    } else {
      return {scale * multiple(block, group, 0)};
    }
  }
};

/// A weight is -1, 0 or 1, plus or minus 1/8. The sign bit is that of the eighth.
template <DType Type, Signs Stored, bool Halved>
struct Iq1Format : CodebookFormat<Type, Iq1Codebook, Stored, Halved, 8> {
  static constexpr std::array<int, 6> kIntegers = {-7, -9, 1, -1, 9, 7};
  static constexpr int kTableBits = 5;
};

struct BlockIq1S : Iq1Format<DType::kIq1S, Signs::kPerGroup, false> {
  Half scales[1];
  uint8_t aux[48];
};

struct BlockIq1M : Iq1Format<DType::kIq1M, Signs::kPerEight, true> {
  Half scales[2];  ///< The second is no number: it holds the multiples' high bits.
  uint8_t aux[52];
};

template <DType Type, typename Book, Signs Stored, bool Halved>
struct Iq2Format : CodebookFormat<Type, Book, Stored, Halved, 8> {
  static constexpr std::array<int, 6> kIntegers = {8, -8, 25, -25, 43, -43};
  static constexpr int kTableBits = 7;
};

struct BlockIq2Xxs : Iq2Format<DType::kIq2Xxs, Iq2XxsCodebook, Signs::kEven, false> {
  Half scales[1];
  uint8_t aux[64];
};

struct BlockIq2Xs : Iq2Format<DType::kIq2Xs, Iq2XsCodebook, Signs::kEven, true> {
  Half scales[1];
  uint8_t aux[72];
};

struct BlockIq2S : Iq2Format<DType::kIq2S, Iq2SCodebook, Signs::kEach, true> {
  Half scales[1];
  uint8_t aux[80];
};

struct BlockIq3Xxs : CodebookFormat<DType::kIq3Xxs, Iq3XxsCodebook, Signs::kEven, false, 4> {
  static constexpr std::array<int, 16> kIntegers = {4,  -4,  12, -12, 20, -20, 28, -28,
                                                    36, -36, 44, -44, 52, -52, 62, -62};
  static constexpr int kTableBits = 7;

  Half scales[1];
  uint8_t aux[96];
};

struct BlockIq3S : CodebookFormat<DType::kIq3S, Iq3SCodebook, Signs::kEach, false, 1> {
  static constexpr std::array<int, 16> kIntegers = {1, -1, 3,  -3,  5,  -5,  7,  -7,
                                                    9, -9, 11, -11, 13, -13, 15, -15};
  static constexpr int kTableBits = 5;

  Half scales[1];
  uint8_t aux[108];
};

template <typename Block>
inline constexpr bool kHasCodebook = requires {
  typename Block::Codebook;
};

/// Codewords as kernels read them, spread over a word. Byte j has the digit of weight j from bit 1
/// up, which leaves bit 0 for the sign. If there is a weight j + 4, its digit follows from bit 3.
template <typename Book>
struct SpreadCodebook {
  constexpr SpreadCodebook() noexcept {
    for (int index = 0; index < Book::kSize; ++index) {
      for (int weight = 0; weight < Book::kLength; ++weight) {
        words[index] |= Book::digit(Book::kCodewords[index], weight)
                        << (weight % 4 * 8 + weight / 4 * 2 + 1);
      }
    }
  }

  uint32_t words[Book::kSize] = {};
};

/// Static, since an object that is built for an instruction set may export nothing.
template <typename Book>
static constexpr SpreadCodebook<Book> kSpreadCodebook{};

/// The places in the format's table of a group's weights 4 quad to 4 quad + 3, a byte each.
template <typename Block, typename Word>
LOCKSTEP_INLINE Word table_places(Word codeword, Word signs, int quad) {
  constexpr uint32_t kDigits = ((1U << Block::kLowBits) - 2) * 0x01010101U;
  const int shift = quad % (Block::Codebook::kLength / 4) * 2;
  // Quads that share their signs ask for the first one's, so that the compiler shares the work too.
  const int first = quad - quad % (Block::kSharesSigns ? 8 / Block::kSignBits : 1);
  return ((codeword >> shift) & kDigits) | ((signs >> sign_bit(first, 0)) & 0x01010101U);
}

}  // namespace lockstep
