// Q16, Lockstep's own 16-bit type. A weight is `scale * (high + low / 256)`, with two signed bytes,
// its slices. Integer matrix units multiply slices exactly, which float ones cannot do for floats.
//
// The scale is a power of two for each chunk of 256 in a row. Blocks are shorter than that, so that
// a row need not be whole chunks, and each block repeats the scale of its chunk.
#pragma once

#include "engine/tensor/groups.h"

namespace lockstep {

struct BlockQ16 {
  static constexpr DType kType = DType::kQ16;
  static constexpr int kGroups = 2;
  static constexpr int kValues = kGroups * kBlockSize;
  static constexpr int kSlicePieces = kValues / kPieceBytes;
  static constexpr int kChunkBlocks = 4;

  /// For one row, or for many in the lanes of a vector.
  template <typename Float, typename Word>
  static LOCKSTEP_INLINE Float widen_scale(Word bits) {
    return bit_cast<Float>(bits << 16U);
  }

  /// See groups.h for readers.
  template <typename Reader>
  static LOCKSTEP_INLINE float weight(const Reader& block, int index) {
    const auto slice = [&](int first_piece) {
      const uint32_t four = block.quants(first_piece + index / kPieceBytes, index / 4 % 4);
      return static_cast<int32_t>(static_cast<int8_t>(four >> (index % 4 * 8)));
    };
    return static_cast<float>(256 * slice(0) + slice(kSlicePieces)) / 256 *
           widen_scale<float>(block.scale_bits(0));
  }

  Half scales[1];               ///< The bits of a BF16.
  uint8_t quants[2 * kValues];  ///< The high slices, and then the low ones.
};

/// `count` is the width of one row.
void encode_q16(const float* row, int64_t count, std::byte* destination);
void decode_q16(const std::byte* source, int64_t count, float* destination);

}  // namespace lockstep
