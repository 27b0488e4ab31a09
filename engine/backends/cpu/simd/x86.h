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

/// 16 of one row's bytes, from group `first` on.
template <typename Block>
LOCKSTEP_INLINE __m128i row_bytes(const Panel<Block>& panel, int64_t lane, int64_t first) {
  return _mm_setr_epi32(
      load_quad(panel.quants[first][lane]), load_quad(panel.quants[first + 1][lane]),
      load_quad(panel.quants[first + 2][lane]), load_quad(panel.quants[first + 3][lane]));
}

/// The first or second 16 integers of one row's block, as signed bytes.
LOCKSTEP_INLINE __m128i row_integers(const Panel<BlockQ8>& panel, int64_t lane, int64_t half) {
  return row_bytes(panel, lane, 4 * half);
}

LOCKSTEP_INLINE __m128i row_integers(const Panel<BlockQ4>& panel, int64_t lane, int64_t half) {
  const __m128i bytes = row_bytes(panel, lane, 0);
  const __m128i nibbles =
      _mm_and_si128(half == 0 ? bytes : _mm_srli_epi16(bytes, 4), _mm_set1_epi8(0x0F));
  return _mm_sub_epi8(nibbles, _mm_set1_epi8(8));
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
