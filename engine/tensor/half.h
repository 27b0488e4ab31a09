// The two 16-bit floats. Conversions round to nearest even and keep subnormals, as hardware does.
#pragma once

#include <cstdint>
#include <type_traits>

#include "engine/base/portable.h"

namespace lockstep {

struct Half {
  uint16_t bits;
};

struct BFloat {
  uint16_t bits;
};

LOCKSTEP_INLINE float widen(float value) {
  return value;
}

LOCKSTEP_INLINE float widen(Half value) {
#ifdef __CUDA_ARCH__
  float widened = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"(value.bits));
  return widened;
#else
  const uint32_t sign = static_cast<uint32_t>(value.bits & 0x8000U) << 16U;
  const uint32_t magnitude = value.bits & 0x7FFFU;
  if (magnitude < 0x0400U) {
    return bit_cast<float>(sign | bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const uint32_t exponent_shift = magnitude >= 0x7C00U ? 255U - 31U : 127U - 15U;
  return bit_cast<float>(sign | ((magnitude << 13U) + (exponent_shift << 23U)));
#endif
}

LOCKSTEP_INLINE float widen(BFloat value) {
  return bit_cast<float>(static_cast<uint32_t>(value.bits) << 16U);
}

/// Drops the low `count` bits, rounding to nearest even. A carry moves into the exponent.
LOCKSTEP_INLINE uint32_t round_off_bits(uint32_t bits, uint32_t count) {
  const uint32_t odd = (bits >> count) & 1U;
  return (bits + (1U << (count - 1U)) - 1U + odd) >> count;
}

template <typename Narrow>
LOCKSTEP_INLINE Narrow narrow(float value);

template <>
LOCKSTEP_INLINE float narrow<float>(float value) {
  return value;
}

template <>
LOCKSTEP_INLINE Half narrow<Half>(float value) {
  const uint32_t sign = (bit_cast<uint32_t>(value) >> 16U) & 0x8000U;
  const uint32_t bits = bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
  const float magnitude = bit_cast<float>(bits);
  uint32_t result = 0x7E00U;
  if (magnitude < 0x1p-14F) {
    // Beside 0.5 the spacing of floats is 2^-24, that of subnormal halves: the sum does the
    // rounding.
    result = bit_cast<uint32_t>(magnitude + 0.5F) - bit_cast<uint32_t>(0.5F);
  } else if (magnitude < 65520.0F) {
    result = round_off_bits(bits - ((127U - 15U) << 23U), 13);
  } else if (bits <= 0x7F800000U) {
    result = 0x7C00U;
  }
  return {static_cast<uint16_t>(sign | result)};
}

template <>
LOCKSTEP_INLINE BFloat narrow<BFloat>(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return {static_cast<uint16_t>(is_nan ? (bits >> 16U) | 0x40U : round_off_bits(bits, 16))};
}

/// From one float type to another. Within one type it keeps every bit, those of a NaN included.
template <typename To, typename From>
LOCKSTEP_INLINE To convert_float(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return narrow<To>(widen(value));
  }
}

}  // namespace lockstep
