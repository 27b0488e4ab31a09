// A few values that take every operation together, for code that is written for one.
#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep {

template <typename T, int Count>
struct Several {
  friend LOCKSTEP_INLINE Several operator|(Several a, Several b) {
    for (int i = 0; i < Count; ++i) {
      a.values[i] |= b.values[i];
    }
    return a;
  }

  friend LOCKSTEP_INLINE Several operator*(Several a, uint32_t factor) {
    for (T& each : a.values) {
      each *= factor;
    }
    return a;
  }

  friend LOCKSTEP_INLINE Several operator&(Several a, uint32_t mask) {
    for (T& each : a.values) {
      each &= mask;
    }
    return a;
  }

  friend LOCKSTEP_INLINE Several operator^(Several a, uint32_t mask) {
    for (T& each : a.values) {
      each ^= mask;
    }
    return a;
  }

  friend LOCKSTEP_INLINE Several operator<<(Several a, int count) {
    for (T& each : a.values) {
      each <<= count;
    }
    return a;
  }

  friend LOCKSTEP_INLINE Several operator>>(Several a, int count) {
    for (T& each : a.values) {
      each >>= count;
    }
    return a;
  }

  T values[Count];
};

}  // namespace lockstep
