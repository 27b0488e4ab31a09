#include "engine/tensor/q16.h"

#include <algorithm>

#include "engine/math/quantise.h"

namespace lockstep {
namespace {

/// The least normal power of two that brings a chunk within 127. A BF16 weight then keeps all its
/// bits unless it is some hundred times smaller than the largest.
float chunk_scale(const float* values, int64_t count) {
  constexpr uint32_t kExponent = 0x7F800000U;
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = std::max(largest, math::magnitude_bits(values[i]));
  }
  const float least = math::activation_scale(largest);
  return largest >= kExponent
             ? least
             : std::max(bit_cast<float>((bit_cast<uint32_t>(least) + 0x7FFFFFU) & kExponent),
                        0x1p-126F);
}

}  // namespace

void encode_q16(const float* row, int64_t count, std::byte* destination) {
  constexpr int64_t kChunkValues = int64_t{BlockQ16::kChunkBlocks} * BlockQ16::kValues;
  auto* block = reinterpret_cast<BlockQ16*>(destination);
  float scale = 0;
  for (int64_t first = 0; first < count; first += BlockQ16::kValues, ++block) {
    if (first % kChunkValues == 0) {
      scale = chunk_scale(row + first, min64(kChunkValues, count - first));
    }
    *block = {{Half{static_cast<uint16_t>(bit_cast<uint32_t>(scale) >> 16U)}}};
    for (int i = 0; i < BlockQ16::kValues && scale > 0; ++i) {
      const auto level = static_cast<int32_t>(math::round_to_even(row[first + i] / scale * 256));
      block->quants[i] = static_cast<uint8_t>(math::high_slice(level));
      block->quants[BlockQ16::kValues + i] = static_cast<uint8_t>(level);
    }
  }
}

void decode_q16(const std::byte* source, int64_t count, float* destination) {
  const auto* blocks = reinterpret_cast<const BlockQ16*>(source);
  for (int64_t i = 0; i < count; ++i) {
    destination[i] = BlockQ16::weight(FileReader(blocks[i / BlockQ16::kValues]),
                                      static_cast<int>(i % BlockQ16::kValues));
  }
}

}  // namespace lockstep
