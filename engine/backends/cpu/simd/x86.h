// The parts of the SIMD layer that AVX2 and AVX-512 share.
#pragma once

#include <immintrin.h>

#include "engine/backends/cpu/panels.h"

namespace lockstep::cpu::x86 {

LOCKSTEP_INLINE int32_t load_quad(const void* bytes) {
  int32_t quad = 0;
  __builtin_memcpy(&quad, bytes, sizeof(quad));
  return quad;
}

LOCKSTEP_INLINE __m128i load_128(const void* bytes) {
  return _mm_loadu_si128(static_cast<const __m128i*>(bytes));
}

LOCKSTEP_INLINE __m256i load_256(const void* bytes) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(bytes));
}

/// Folds the upper half onto the lower, three times.
LOCKSTEP_INLINE float fold_sum(__m256 x) {
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

/// No lane may be NaN.
LOCKSTEP_INLINE float fold_max(__m256 x) {
  const __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

/// One lane of each of four vectors of 16 words.
LOCKSTEP_INLINE __m128i lane_words(const void* vectors, int64_t lane) {
  const char* first = static_cast<const char*>(vectors) + lane * kQuad;
  constexpr int64_t kStride = kLanes * kQuad;
  return _mm_setr_epi32(load_quad(first), load_quad(first + kStride),
                        load_quad(first + 2 * kStride), load_quad(first + 3 * kStride));
}

template <typename Table>
LOCKSTEP_INLINE __m128i table_bytes() {
  return _mm_set_epi64x(static_cast<int64_t>(Table::kHigh), static_cast<int64_t>(Table::kLow));
}

/// table[indices[2 lane]] in each of eight lanes. On Zen 5 the gather instruction takes twice as
/// long as these loads.
LOCKSTEP_INLINE __m256i gather(const uint32_t* table, const uint16_t* indices) {
  const auto entry = [&](int64_t lane) __attribute__((always_inline)) {
    return _mm256_set1_epi32(static_cast<int32_t>(table[indices[2 * lane]]));
  };
  const auto four = [&](int64_t first) __attribute__((always_inline)) {
    return _mm256_blend_epi32(_mm256_blend_epi32(entry(first), entry(first + 1), 0x22),
                              _mm256_blend_epi32(entry(first + 2), entry(first + 3), 0x88), 0xCC);
  };
  return _mm256_blend_epi32(four(0), four(4), 0xF0);
}

/// Row r and row r + 4 share a register, so that only shuffles within 128 bits are needed.
LOCKSTEP_INLINE void transpose_8x8(const float* from, int64_t from_stride, float* to,
                                   int64_t to_stride) {
  for (int64_t column = 0; column < 8; column += 4) {
    __m256 rows[4];
    for (int64_t r = 0; r < 4; ++r) {
      rows[r] = _mm256_loadu2_m128(from + (r + 4) * from_stride + column,
                                   from + r * from_stride + column);
    }
    const __m256 first_low = _mm256_unpacklo_ps(rows[0], rows[1]);
    const __m256 first_high = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 second_low = _mm256_unpacklo_ps(rows[2], rows[3]);
    const __m256 second_high = _mm256_unpackhi_ps(rows[2], rows[3]);
    float* line = to + column * to_stride;
    _mm256_storeu_ps(line, _mm256_shuffle_ps(first_low, second_low, 0x44));
    _mm256_storeu_ps(line + to_stride, _mm256_shuffle_ps(first_low, second_low, 0xEE));
    _mm256_storeu_ps(line + 2 * to_stride, _mm256_shuffle_ps(first_high, second_high, 0x44));
    _mm256_storeu_ps(line + 3 * to_stride, _mm256_shuffle_ps(first_high, second_high, 0xEE));
  }
}

}  // namespace lockstep::cpu::x86
