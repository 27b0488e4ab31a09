// What code that is compiled for the host, for each instruction set and for the GPU has in common.
#pragma once

#include <cstdint>

/// Always inlined, so that no copy built for one instruction set is linked in for another.
#ifdef __CUDACC__
#define LOCKSTEP_INLINE __host__ __device__ __forceinline__
#else
#define LOCKSTEP_INLINE __attribute__((always_inline)) inline
#endif

namespace lockstep {

template <typename To, typename From>
LOCKSTEP_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

LOCKSTEP_INLINE constexpr int64_t ceil_div(int64_t count, int64_t step) {
  return (count + step - 1) / step;
}

LOCKSTEP_INLINE constexpr int64_t round_up(int64_t count, int64_t step) {
  return ceil_div(count, step) * step;
}

// These are not called min and max, which would hide CUDA's 32-bit functions from the kernels.

LOCKSTEP_INLINE constexpr int64_t min64(int64_t a, int64_t b) {
  return a < b ? a : b;
}

LOCKSTEP_INLINE constexpr int64_t max64(int64_t a, int64_t b) {
  return a > b ? a : b;
}

}  // namespace lockstep
