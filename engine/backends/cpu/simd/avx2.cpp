// The SIMD layer for AVX2 with FMA and F16C: 16 lanes are two registers.
#include "engine/backends/cpu/simd/make_routines.h"
#include "engine/backends/cpu/simd/x86.h"

namespace lockstep::cpu {
namespace {

struct Floats {
  Floats() = default;
  LOCKSTEP_INLINE Floats(__m256 first, __m256 second) : low(first), high(second) {}
  LOCKSTEP_INLINE explicit Floats(float value) : low(_mm256_set1_ps(value)), high(low) {}

  __m256 low;
  __m256 high;
};

// The operations of math/scalar.h.

LOCKSTEP_INLINE Floats operator+(Floats a, Floats b) {
  return {_mm256_add_ps(a.low, b.low), _mm256_add_ps(a.high, b.high)};
}

LOCKSTEP_INLINE Floats operator-(Floats a, Floats b) {
  return {_mm256_sub_ps(a.low, b.low), _mm256_sub_ps(a.high, b.high)};
}

LOCKSTEP_INLINE Floats operator*(Floats a, Floats b) {
  return {_mm256_mul_ps(a.low, b.low), _mm256_mul_ps(a.high, b.high)};
}

LOCKSTEP_INLINE Floats operator/(Floats a, Floats b) {
  return {_mm256_div_ps(a.low, b.low), _mm256_div_ps(a.high, b.high)};
}

LOCKSTEP_INLINE Floats operator<(Floats a, Floats b) {
  return {_mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ), _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ)};
}

LOCKSTEP_INLINE Floats fused(Floats a, Floats b, Floats c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

LOCKSTEP_INLINE Floats select(Floats condition, Floats if_true, Floats if_false) {
  return {_mm256_blendv_ps(if_false.low, if_true.low, condition.low),
          _mm256_blendv_ps(if_false.high, if_true.high, condition.high)};
}

LOCKSTEP_INLINE Floats maximum(Floats candidate, Floats current) {
  return {_mm256_max_ps(candidate.low, current.low), _mm256_max_ps(candidate.high, current.high)};
}

LOCKSTEP_INLINE Floats minimum(Floats candidate, Floats current) {
  return {_mm256_min_ps(candidate.low, current.low), _mm256_min_ps(candidate.high, current.high)};
}

LOCKSTEP_INLINE __m256 shifted_left(__m256i bits, int count) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(bits, count));
}

LOCKSTEP_INLINE Floats low_bits_as_exponent(Floats x) {
  return {shifted_left(_mm256_castps_si256(x.low), 23),
          shifted_left(_mm256_castps_si256(x.high), 23)};
}

/// All ones in the lanes below `count`, which is positive or at least small.
LOCKSTEP_INLINE __m256i lanes_below(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int32_t>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

LOCKSTEP_INLINE __m256i quad_in_each_lane(const int8_t* bytes) {
  return _mm256_set1_epi32(x86::load_quad(bytes));
}

/// Keeps an integer sum in its register and in its order: the compiler would regroup the additions
/// into a tree, whose branches do not fit in the registers.
LOCKSTEP_INLINE __m256i pinned(__m256i sum) {
  asm("" : "+x"(sum));
  return sum;
}

struct Avx2 {
  using Vec = Floats;
  using Words = uint32_t __attribute__((vector_size(32)));
  using Longs = uint64_t __attribute__((vector_size(32)));
  static constexpr int kAccumulators = 6;
  static constexpr int kTileTokens = 4;

  /// The whole products of each lane's lower 32 bits.
  static LOCKSTEP_INLINE Longs multiply_lows(Longs a, Longs b) {
    return bit_cast<Longs>(_mm256_mul_epu32(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
  }

  static LOCKSTEP_INLINE Vec load(const float* x) {
    return {_mm256_loadu_ps(x), _mm256_loadu_ps(x + 8)};
  }

  static LOCKSTEP_INLINE Vec load(const Half* x) {
    return {_mm256_cvtph_ps(x86::load_128(x)), _mm256_cvtph_ps(x86::load_128(x + 8))};
  }

  static LOCKSTEP_INLINE Vec load(const BFloat* x) {
    return {shifted_left(_mm256_cvtepu16_epi32(x86::load_128(x)), 16),
            shifted_left(_mm256_cvtepu16_epi32(x86::load_128(x + 8)), 16)};
  }

  static LOCKSTEP_INLINE void store(float* y, Vec value) {
    _mm256_storeu_ps(y, value.low);
    _mm256_storeu_ps(y + 8, value.high);
  }

  static LOCKSTEP_INLINE void store(Half* y, Vec value) {
    _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(y + 8), reinterpret_cast<__m128i*>(y),
                         _mm256_set_m128i(_mm256_cvtps_ph(value.high, _MM_FROUND_TO_NEAREST_INT),
                                          _mm256_cvtps_ph(value.low, _MM_FROUND_TO_NEAREST_INT)));
  }

  static LOCKSTEP_INLINE Vec load_first(const float* x, int64_t count) {
    return {_mm256_maskload_ps(x, lanes_below(count)),
            _mm256_maskload_ps(x + 8, lanes_below(count - 8))};
  }

  static LOCKSTEP_INLINE void store_first(float* y, Vec value, int64_t count) {
    _mm256_maskstore_ps(y, lanes_below(count), value.low);
    _mm256_maskstore_ps(y + 8, lanes_below(count - 8), value.high);
  }

  static LOCKSTEP_INLINE Vec keep_first(Vec value, int64_t count, Vec others) {
    const Vec kept(_mm256_castsi256_ps(lanes_below(count)),
                   _mm256_castsi256_ps(lanes_below(count - 8)));
    return select(kept, value, others);
  }

  static LOCKSTEP_INLINE float fold_sum(Vec x) {
    return x86::fold_sum(_mm256_add_ps(x.low, x.high));
  }
  static LOCKSTEP_INLINE float fold_max(Vec x) {
    return x86::fold_max(_mm256_max_ps(x.low, x.high));
  }

  static LOCKSTEP_INLINE void transpose_8x8(const float* from, int64_t from_stride, float* to,
                                            int64_t to_stride) {
    x86::transpose_8x8(from, from_stride, to, to_stride);
  }

  static LOCKSTEP_INLINE uint32_t largest_magnitude_bits(Vec a, Vec b) {
    const auto bits = [](__m256 x) {
      return _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(0x7FFFFFFF));
    };
    const __m256i eight = _mm256_max_epi32(_mm256_max_epi32(bits(a.low), bits(a.high)),
                                           _mm256_max_epi32(bits(b.low), bits(b.high)));
    const __m128i four =
        _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    const __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_max_epi32(two, _mm_srli_epi64(two, 32))));
  }

  /// Stores 32 small integers as bytes, and returns their sum.
  static LOCKSTEP_INLINE int32_t store_quants(int8_t* y, Vec a, Vec b) {
    const __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32(a.low), _mm256_cvtps_epi32(a.high));
    const __m256i second =
        _mm256_packs_epi32(_mm256_cvtps_epi32(b.low), _mm256_cvtps_epi32(b.high));
    // Packing works within 128 bits, and leaves the quads in this order.
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(y),
                        _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order));
    return static_cast<int32_t>(fold_sum(a + b));
  }

  template <typename Block>
  static LOCKSTEP_INLINE Vec integers(const Panel<Block>& panel, int64_t lane, int64_t half) {
    const __m128i bytes = x86::row_integers(panel, lane, half);
    return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)),
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_unpackhi_epi64(bytes, bytes)))};
  }

  /// maddubs multiplies unsigned by signed bytes and saturates each pair's sum at 16 bits. Moving
  /// the weight's sign to the activation keeps that sum within 2 * 128 * 127, even for -128.
  template <int Tokens>
  static LOCKSTEP_INLINE void dots(const Panel<BlockQ8>& panel, const ActivationBlock* x,
                                   int64_t stride, Vec (&result)[Tokens]) {
    __m256i sums[Tokens][2] = {};
#pragma GCC unroll 8
    for (int64_t group = 0; group < Panel<BlockQ8>::kGroups; ++group) {
      const __m256i weights[2] = {x86::load_256(panel.quants[group][0]),
                                  x86::load_256(panel.quants[group][8])};
      const __m256i magnitudes[2] = {_mm256_abs_epi8(weights[0]), _mm256_abs_epi8(weights[1])};
#pragma GCC unroll 4
      for (int t = 0; t < Tokens; ++t) {
        const __m256i quad = quad_in_each_lane(x[t * stride].quants + group * kQuad);
        for (int half = 0; half < 2; ++half) {
          const __m256i pairs =
              _mm256_maddubs_epi16(magnitudes[half], _mm256_sign_epi8(quad, weights[half]));
          sums[t][half] = pinned(
              _mm256_add_epi32(sums[t][half], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
        }
      }
    }
    for (int t = 0; t < Tokens; ++t) {
      result[t] = {_mm256_cvtepi32_ps(sums[t][0]), _mm256_cvtepi32_ps(sums[t][1])};
    }
  }

  /// A whole block fits in the 16-bit sums: 16 * 15 * 127 is below 2^15.
  template <int Tokens>
  static LOCKSTEP_INLINE void dots(const Panel<BlockQ4>& panel, const ActivationBlock* x,
                                   int64_t stride, Vec (&result)[Tokens]) {
    __m256i sums[Tokens][2] = {};
#pragma GCC unroll 8
    for (int64_t step = 0; step < 2 * Panel<BlockQ4>::kGroups; ++step) {
      const int64_t group = step / 2;
      const int upper = static_cast<int>(step % 2);
      __m256i weights[2];
      for (int64_t half = 0; half < 2; ++half) {
        const __m256i bytes = x86::load_256(panel.quants[group][8 * half]);
        weights[half] =
            _mm256_and_si256(_mm256_srli_epi16(bytes, 4 * upper), _mm256_set1_epi8(0x0F));
      }
#pragma GCC unroll 4
      for (int t = 0; t < Tokens; ++t) {
        const __m256i quad =
            quad_in_each_lane(x[t * stride].quants + upper * kLanes + group * kQuad);
        for (int half = 0; half < 2; ++half) {
          sums[t][half] =
              pinned(_mm256_add_epi16(sums[t][half], _mm256_maddubs_epi16(weights[half], quad)));
        }
      }
    }
    for (int t = 0; t < Tokens; ++t) {
      const __m256i offset = _mm256_slli_epi32(_mm256_set1_epi32(x[t * stride].sum), 3);
      const auto finish = [&](__m256i pairs) {
        return _mm256_cvtepi32_ps(
            _mm256_sub_epi32(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)), offset));
      };
      result[t] = {finish(sums[t][0]), finish(sums[t][1])};
    }
  }
};

}  // namespace

constinit const Routines kAvx2Routines = make_routines<Avx2>("avx2");

}  // namespace lockstep::cpu
