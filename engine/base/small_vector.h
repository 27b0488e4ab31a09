// A short vector with elementwise operators, so that code written for one integer runs on several.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep {

template <typename T, int Count>
struct SmallVector {
  friend LOCKSTEP_INLINE SmallVector operator|(SmallVector a, SmallVector b) {
    for (int i = 0; i < Count; ++i) {
      a.values[i] |= b.values[i];
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator^(SmallVector a, SmallVector b) {
    for (int i = 0; i < Count; ++i) {
      a.values[i] ^= b.values[i];
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator+(SmallVector a, uint32_t addend) {
    for (T& each : a.values) {
      each += addend;
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator*(SmallVector a, uint32_t factor) {
    for (T& each : a.values) {
      each *= factor;
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator&(SmallVector a, uint32_t mask) {
    for (T& each : a.values) {
      each &= mask;
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator^(SmallVector a, uint32_t mask) {
    for (T& each : a.values) {
      each ^= mask;
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator<<(SmallVector a, int count) {
    for (T& each : a.values) {
      each <<= count;
    }
    return a;
  }

  friend LOCKSTEP_INLINE SmallVector operator>>(SmallVector a, int count) {
    for (T& each : a.values) {
      each >>= count;
    }
    return a;
  }

  T values[Count];
};

}  // namespace lockstep
