// The SIMD layer for AVX-512 with VNNI: 16 lanes are one register.
#pragma once

#include "engine/backends/cpu/simd/x86.h"

namespace lockstep::cpu {
// Each file that includes the layer has flags of its own, and must share no code with another.
namespace {  // NOLINT(misc-anonymous-namespace-in-header, cert-dcl59-cpp)

struct Floats {
  Floats() = default;
  LOCKSTEP_INLINE explicit Floats(__m512 values) : lanes(values) {}
  LOCKSTEP_INLINE explicit Floats(float value) : lanes(_mm512_set1_ps(value)) {}

  __m512 lanes;
};

// The operations of math/scalar.h.

LOCKSTEP_INLINE Floats operator+(Floats a, Floats b) {
  return Floats(_mm512_add_ps(a.lanes, b.lanes));
}

LOCKSTEP_INLINE Floats operator-(Floats a, Floats b) {
  return Floats(_mm512_sub_ps(a.lanes, b.lanes));
}

LOCKSTEP_INLINE Floats operator*(Floats a, Floats b) {
  return Floats(_mm512_mul_ps(a.lanes, b.lanes));
}

LOCKSTEP_INLINE Floats operator/(Floats a, Floats b) {
  return Floats(_mm512_div_ps(a.lanes, b.lanes));
}

LOCKSTEP_INLINE __mmask16 operator<(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(a.lanes, b.lanes, _CMP_LT_OQ);
}

LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return Floats(_mm512_fmadd_ps(a.lanes, b.lanes, c.lanes));
}

LOCKSTEP_INLINE Floats select(__mmask16 condition, Floats if_true, Floats if_false) {
  return Floats(_mm512_mask_blend_ps(condition, if_false.lanes, if_true.lanes));
}

LOCKSTEP_INLINE Floats maximum(Floats candidate, Floats current) {
  return Floats(_mm512_max_ps(candidate.lanes, current.lanes));
}

LOCKSTEP_INLINE Floats minimum(Floats candidate, Floats current) {
  return Floats(_mm512_min_ps(candidate.lanes, current.lanes));
}

LOCKSTEP_INLINE Floats low_bits_as_exponent(Floats x) {
  return Floats(_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x.lanes), 23)));
}

LOCKSTEP_INLINE __mmask16 lanes_below(int64_t count) {
  return static_cast<__mmask16>((1U << min64(count, kLanes)) - 1);
}

LOCKSTEP_INLINE __m256 lower_half(Floats x) {
  return _mm512_castps512_ps256(x.lanes);
}

LOCKSTEP_INLINE __m256 upper_half(Floats x) {
  return _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(x.lanes), 1));
}

struct Avx512 {
  using Vec = Floats;
  using Words = uint32_t __attribute__((vector_size(64)));
  using Lanes = Words;  ///< A word for each of 16 lanes.
  using Longs = uint64_t __attribute__((vector_size(64)));
  static constexpr int kAccumulators = 24;
  static constexpr int kTileTokens = 8;
  static constexpr int kMostUnstagedKTokens = 2 * kTileTokens;
  static constexpr int64_t kPrefetchBytes = 2048;
  /// A Xeon reads memory faster when each line is first prefetched into L2.
  static constexpr bool kPrefetchesTwice = true;

  /// The whole products of each lane's lower 32 bits.
  static LOCKSTEP_INLINE Longs multiply_lows(Longs a, Longs b) {
    return bit_cast<Longs>(_mm512_mul_epu32(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
  }

  static LOCKSTEP_INLINE Vec load(const float* x) { return Vec(_mm512_loadu_ps(x)); }
  static LOCKSTEP_INLINE Vec load(const Half* x) { return Vec(_mm512_cvtph_ps(x86::load_256(x))); }

  static LOCKSTEP_INLINE Vec load(const BFloat* x) {
    return Vec(_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(x86::load_256(x)), 16)));
  }

  static LOCKSTEP_INLINE void store(float* y, Vec value) { _mm512_storeu_ps(y, value.lanes); }

  static LOCKSTEP_INLINE void store(Half* y, Vec value) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(y),
                        _mm512_cvtps_ph(value.lanes, _MM_FROUND_TO_NEAREST_INT));
  }

  static LOCKSTEP_INLINE Vec load_first(const float* x, int64_t count) {
    return Vec(_mm512_maskz_loadu_ps(lanes_below(count), x));
  }

  static LOCKSTEP_INLINE void store_first(float* y, Vec value, int64_t count) {
    _mm512_mask_storeu_ps(y, lanes_below(count), value.lanes);
  }

  static LOCKSTEP_INLINE Vec keep_first(Vec value, int64_t count, Vec others) {
    return select(lanes_below(count), value, others);
  }

  static LOCKSTEP_INLINE float fold_sum(Vec x) {
    return x86::fold_sum(_mm256_add_ps(lower_half(x), upper_half(x)));
  }
  static LOCKSTEP_INLINE float fold_max(Vec x) {
    return x86::fold_max(_mm256_max_ps(lower_half(x), upper_half(x)));
  }

  static LOCKSTEP_INLINE void transpose_8x8(const float* from, int64_t from_stride, float* to,
                                            int64_t to_stride) {
    x86::transpose_8x8(from, from_stride, to, to_stride);
  }

  static LOCKSTEP_INLINE uint32_t largest_magnitude_bits(Vec a, Vec b) {
    return _mm512_reduce_max_epu32(_mm512_max_epu32(_mm512_castps_si512(_mm512_abs_ps(a.lanes)),
                                                    _mm512_castps_si512(_mm512_abs_ps(b.lanes))));
  }

  /// Stores 32 small integers as bytes.
  static LOCKSTEP_INLINE void store_quants(int8_t* y, Vec a, Vec b) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(y),
                     _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(a.lanes)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(y + kLanes),
                     _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(b.lanes)));
  }

  static LOCKSTEP_INLINE Lanes load_words(const uint32_t* words) {
    return bit_cast<Lanes>(_mm512_loadu_si512(words));
  }

  static LOCKSTEP_INLINE void store_words(uint32_t* words, Lanes lanes) {
    _mm512_storeu_si512(words, bit_cast<__m512i>(lanes));
  }

  static LOCKSTEP_INLINE Lanes load_bits(const Half* halves) {
    return bit_cast<Lanes>(_mm512_cvtepu16_epi32(x86::load_256(halves)));
  }

  static LOCKSTEP_INLINE Lanes load_bits(const Exponent* bytes) {
    return bit_cast<Lanes>(_mm512_cvtepu8_epi32(x86::load_128(bytes)));
  }

  static LOCKSTEP_INLINE Vec to_floats(Lanes integers) {
    return Vec(_mm512_cvtepi32_ps(bit_cast<__m512i>(integers)));
  }

  template <typename Table>
  static LOCKSTEP_INLINE Lanes table_lookup(Lanes indices) {
    return bit_cast<Lanes>(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(x86::table_bytes<Table>()),
                                               bit_cast<__m512i>(indices)));
  }

  /// table[indices[2 lane]] in each lane.
  static LOCKSTEP_INLINE Lanes gather(const uint32_t* table, const uint16_t* indices) {
    return bit_cast<Lanes>(_mm512_inserti64x4(_mm512_castsi256_si512(x86::gather(table, indices)),
                                              x86::gather(table, indices + kLanes), 1));
  }

  /// The largest table for which permute_halves() beats gather().
  static constexpr int kMostPermutedHalves = 512;

  /// table[index] for both halves of each lane. One instruction covers 64 entries.
  template <int Size>
  static LOCKSTEP_INLINE Lanes permute_halves(const uint16_t* table, Lanes indices) {
    const auto places = bit_cast<__m512i>(indices);
    if constexpr (Size == 64) {
      return bit_cast<Lanes>(_mm512_permutex2var_epi16(_mm512_load_si512(table), places,
                                                       _mm512_load_si512(table + 32)));
    } else {
      const auto lower = bit_cast<__m512i>(permute_halves<Size / 2>(table, indices));
      const auto upper = bit_cast<__m512i>(permute_halves<Size / 2>(table + Size / 2, indices));
      return bit_cast<Lanes>(_mm512_mask_blend_epi16(
          _mm512_test_epi16_mask(places, _mm512_set1_epi16(Size / 2)), lower, upper));
    }
  }

  /// The 16 bytes that one lane has in four vectors.
  static LOCKSTEP_INLINE Vec lane_bytes(const uint32_t* vectors, int64_t lane) {
    return Vec(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(x86::lane_words(vectors, lane))));
  }

  /// Of one part of a group. VNNI wants one side unsigned, as levels are.
  template <typename Block, typename Group, int Tokens>
  static LOCKSTEP_INLINE void dots(const Group& group, int part, const ActivationBlock<Block>* x,
                                   int64_t stride, Vec (&result)[Tokens]) {
    constexpr int kSteps = kBlockSize / kQuad / kGroupParts<Block>;
    __m512i sums[Tokens] = {};
    if constexpr (Block::kOffsets == 0) {
#pragma GCC unroll 8
      for (int t = 0; t < Tokens; ++t) {
        sums[t] = _mm512_set1_epi32(x[t * stride].sums[part]);
      }
    }
#pragma GCC unroll 8
    for (int done = 0; done < kSteps; ++done) {
      const int step = part * kSteps + done;
      const auto weights = bit_cast<__m512i>(group.levels(step));
#pragma GCC unroll 8
      for (int t = 0; t < Tokens; ++t) {
        const __m512i quad = _mm512_set1_epi32(x86::load_quad(x[t * stride].quants + step * kQuad));
        sums[t] = _mm512_dpbusd_epi32(sums[t], weights, quad);
      }
    }
#pragma GCC unroll 8
    for (int t = 0; t < Tokens; ++t) {
      result[t] = Vec(_mm512_cvtepi32_ps(sums[t]));
    }
  }

  using Slices = ByteSlices;
  static constexpr int kSlicedTokens = 8;

  /// The sums wrap, and come right in the end.
  template <typename Chunk, int Tokens>
  static LOCKSTEP_INLINE void sliced_dots(const Chunk& chunk, const Slices* x, int64_t stride,
                                          Vec (&result)[Tokens]) {
    __m512i highs[Tokens] = {};
    __m512i mixed[2][Tokens] = {};
    chunk.for_each_quad([&](const uint32_t* high, const uint32_t* low,
                            int first) __attribute__((always_inline)) {
      const auto high_levels = bit_cast<__m512i>(load_words(high) ^ 0x80808080U);
      const auto low_levels = bit_cast<__m512i>(load_words(low) ^ 0x80808080U);
#pragma GCC unroll 8
      for (int t = 0; t < Tokens; ++t) {
        const __m512i x_high = _mm512_set1_epi32(x86::load_quad(x[t * stride].high + first));
        const __m512i x_low = _mm512_set1_epi32(x86::load_quad(x[t * stride].low + first));
        highs[t] = _mm512_dpbusd_epi32(highs[t], high_levels, x_high);
        mixed[0][t] = _mm512_dpbusd_epi32(mixed[0][t], low_levels, x_high);
        mixed[1][t] = _mm512_dpbusd_epi32(mixed[1][t], high_levels, x_low);
      }
    });
#pragma GCC unroll 8
    for (int t = 0; t < Tokens; ++t) {
      result[t] =
          to_floats((bit_cast<Lanes>(highs[t]) << 8U) + bit_cast<Lanes>(mixed[0][t]) +
                    bit_cast<Lanes>(mixed[1][t]) + static_cast<uint32_t>(x[t * stride].correction));
    }
  }
};

}  // namespace

}  // namespace lockstep::cpu
