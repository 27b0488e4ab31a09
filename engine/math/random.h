// Counter-based random numbers, made of integer arithmetic and so the same on every machine.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/base/portable.h"

namespace lockstep::math {

inline constexpr uint64_t kMixFirst = 0xBF58476D1CE4E5B9U;
inline constexpr uint64_t kMixSecond = 0x94D049BB133111EBU;

/// SplitMix64's output function: a bijection in which each input bit moves every output bit.
LOCKSTEP_INLINE uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30U)) * kMixFirst;
  x = (x ^ (x >> 27U)) * kMixSecond;
  return x ^ (x >> 31U);
}

class Random {
 public:
  /// The stream of `seed` that is called `name`.
  Random(uint64_t seed, std::string_view name) : state_(mix(seed + kStep)) {
    for (const char letter : name) {
      state_ = mix(state_ + kStep + static_cast<unsigned char>(letter));
    }
  }

  /// Jumps over `count` draws. Each of the functions below is one draw.
  void skip(int64_t count) { state_ += static_cast<uint64_t>(count) * kStep; }

  uint64_t bits() {
    state_ += kStep;
    return mix(state_);
  }

  /// In [0, limit).
  int64_t below(int64_t limit) {
    return static_cast<int64_t>(bits() % static_cast<uint64_t>(limit));
  }

  /// In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

  /// Mean 0 and variance 1: the sum of three uniform numbers, which is bell-shaped and ends at 3.
  /// The last factor fills the mantissa, so that a downcast to 16 or 19 bits always shows.
  float normal() {
    constexpr uint64_t kMask = (1U << 21U) - 1;
    const uint64_t draw = bits();
    const auto sum = static_cast<int32_t>((draw & kMask) + ((draw >> 21U) & kMask) + (draw >> 43U));
    return (static_cast<float>(sum) - 1.5F * kMask) * 0x1.0002aap-20F;
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15U;
  uint64_t state_;
};

}  // namespace lockstep::math
