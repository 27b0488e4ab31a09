// math::row_digest() in vectors. They have no quick 64-bit multiply, so math::mix() is written out
// in halves of 32 bits; a wrapping sum has one value in any order.
#pragma once

#include "engine/math/row_digest.h"

namespace lockstep::cpu {

template <typename S>
struct DigestRoutine {
  using Words = typename S::Words;
  using Longs = typename S::Longs;  ///< The same register, as half as many lanes.
  static constexpr int64_t kWords = sizeof(Words) / sizeof(uint32_t);

  /// The steps of mix() after its first multiplication.
  static LOCKSTEP_INLINE Longs finish(Longs x) {
    const Longs low = Longs{} + math::kMixSecond;
    const Longs high = low >> 32U;
    x ^= x >> 27U;
    x = S::multiply_lows(x, low) +
        ((S::multiply_lows(x, high) + S::multiply_lows(x >> 32U, low)) << 32U);
    return x ^ (x >> 31U);
  }

  /// The terms of these values, added in pairs. `counts` are their indices plus one, below 2^30.
  static LOCKSTEP_INLINE Longs terms(Words bits, Words counts) {
    constexpr auto kLow = static_cast<uint32_t>(math::kMixFirst);
    constexpr auto kHigh = static_cast<uint32_t>(math::kMixFirst >> 32U);
    bits = (bits & 0x7FFFFFFFU) > 0x7F800000U ? Words{} + 0x7FC00000U : bits;
    const Words lows = bits ^ (bits >> 30U) ^ (counts << 2U);
    const auto carries = bit_cast<Longs>(lows * kHigh + counts * kLow);
    const auto pairs = bit_cast<Longs>(lows);
    const Longs factor = Longs{} + kLow;
    return finish(S::multiply_lows(pairs, factor) + (carries << 32U)) +
           finish(S::multiply_lows(pairs >> 32U, factor) + (carries & 0xFFFFFFFF00000000U));
  }

  static uint64_t digest(const float* x, int64_t count) {
    Words counts{};
    for (uint32_t lane = 0; lane < kWords; ++lane) {
      counts[lane] = lane + 1;
    }
    Longs sums{};
    int64_t i = 0;
    for (; i + kWords <= min64(count, (1 << 30) - 1); i += kWords) {
      Words bits;
      __builtin_memcpy(&bits, x + i, sizeof(bits));
      sums += terms(bits, counts);
      counts += kWords;
    }
    uint64_t sum = 0;
    for (int64_t lane = 0; lane < kWords / 2; ++lane) {
      sum += sums[lane];
    }
    for (; i < count; ++i) {
      sum += math::digest_term(i, x[i]);
    }
    return sum;
  }
};

}  // namespace lockstep::cpu
