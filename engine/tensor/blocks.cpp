#include "engine/tensor/blocks.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr uint32_t kMagnitudeMask = 0x7FFFFFFFU;

/// The bits of the largest magnitude. As integers, NaNs order above infinity.
uint32_t largest_magnitude_bits(const float* values) {
  int32_t largest = 0;
  for (int64_t i = 0; i < kBlockSize; ++i) {
    largest =
        std::max(largest, static_cast<int32_t>(bit_cast<uint32_t>(values[i]) & kMagnitudeMask));
  }
  return static_cast<uint32_t>(largest);
}

float reciprocal_or_zero(float scale) {
  const float reciprocal = scale == 0 ? 0 : 1 / scale;
  return std::isfinite(reciprocal) ? reciprocal : 0;
}

}  // namespace

void quantise(const float* values, BlockQ8& block) {
  const float largest = bit_cast<float>(largest_magnitude_bits(values));
  if (!std::isfinite(largest)) {
    block = {narrow<Half>(NAN), {}};
    return;
  }
  const float scale = largest / 127;
  const float reciprocal = reciprocal_or_zero(scale);
  BlockQ8 result{narrow<Half>(scale), {}};
  for (int64_t i = 0; i < kBlockSize; ++i) {
    // Halves round away from zero: doubling the exact fraction carries them over.
    const float scaled = values[i] * reciprocal;
    const auto whole = static_cast<int32_t>(scaled);
    const auto carry = static_cast<int32_t>(2 * (scaled - static_cast<float>(whole)));
    result.quants[i] = static_cast<int8_t>(whole + carry);
  }
  block = result;
}

void quantise(const float* values, BlockQ4& block) {
  const uint32_t largest = largest_magnitude_bits(values);
  if (!std::isfinite(bit_cast<float>(largest))) {
    block = {narrow<Half>(NAN), {}};
    return;
  }
  // The first value of the largest magnitude maps to -8, the end of the range that reaches further.
  const float* extreme = std::find_if(values, values + kBlockSize, [&](float value) {
    return (bit_cast<uint32_t>(value) & kMagnitudeMask) == largest;
  });
  const float scale = *extreme / -8;
  const float reciprocal = reciprocal_or_zero(scale);
  const auto level = [&](float value) {
    return std::min(15, static_cast<int32_t>(value * reciprocal + 8.5F));
  };
  BlockQ4 result{narrow<Half>(scale), {}};
  for (int64_t j = 0; j < kBlockSize / 2; ++j) {
    result.quants[j] =
        static_cast<uint8_t>(level(values[j]) + 16 * level(values[j + kBlockSize / 2]));
  }
  block = result;
}

}  // namespace lockstep
