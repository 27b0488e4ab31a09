// What the quantised formats of blocks.h and codebook_blocks.h have in common.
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
  /// The low bits choose one of the format's kIntegers, whose levels have kTableBits.
  static constexpr bool kTabled = false;
  static constexpr int kTableBits = 8;
};

template <typename Word>
LOCKSTEP_INLINE Word bit_field(Word word, int shift, int bits) {
  return (word >> shift) & ((1U << bits) - 1);
}

template <typename Reader>
using FactorsOf = GroupFactors<typename Reader::Float>;

}  // namespace lockstep
