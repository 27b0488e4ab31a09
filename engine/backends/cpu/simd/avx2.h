// The SIMD layer for AVX2 with FMA and F16C: 16 lanes are two registers.
#pragma once

#include "engine/backends/cpu/simd/x86.h"
#include "engine/base/small_vector.h"

namespace lockstep::cpu {
// Each file that includes the layer has flags of its own, and must share no code with another.
namespace {  // NOLINT(misc-anonymous-namespace-in-header, cert-dcl59-cpp)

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

LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) {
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
  using Lanes = SmallVector<Words, 2>;  ///< A word for each of 16 lanes.
  using Longs = uint64_t __attribute__((vector_size(32)));
  static constexpr int kAccumulators = 6;
  static constexpr int kTileTokens = 4;
  /// The K types cost so much to unpack that staging them beats a second pass.
  static constexpr int kMostUnstagedKTokens = kTileTokens;
  /// Half this distance slows decoding by a tenth on Zen 5.
  static constexpr int64_t kPrefetchBytes = 4096;
  /// On Zen 3 a second request for each line slows decoding.
  static constexpr bool kPrefetchesTwice = false;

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

  /// Stores 32 small integers as bytes.
  static LOCKSTEP_INLINE void store_quants(int8_t* y, Vec a, Vec b) {
    const __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32(a.low), _mm256_cvtps_epi32(a.high));
    const __m256i second =
        _mm256_packs_epi32(_mm256_cvtps_epi32(b.low), _mm256_cvtps_epi32(b.high));
    // Packing works within 128 bits, and leaves the quads in this order.
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(y),
                        _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order));
  }

  static LOCKSTEP_INLINE Lanes lanes_of(__m256i low, __m256i high) {
    Lanes lanes;
    lanes.values[0] = bit_cast<Words>(low);
    lanes.values[1] = bit_cast<Words>(high);
    return lanes;
  }

  static LOCKSTEP_INLINE __m256i side(Lanes lanes, int index) {
    return bit_cast<__m256i>(lanes.values[index]);
  }

  static LOCKSTEP_INLINE Lanes load_words(const uint32_t* words) {
    return lanes_of(x86::load_256(words), x86::load_256(words + 8));
  }

  static LOCKSTEP_INLINE void store_words(uint32_t* words, Lanes lanes) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(words), side(lanes, 0));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(words + 8), side(lanes, 1));
  }

  static LOCKSTEP_INLINE Lanes load_bits(const Half* halves) {
    return lanes_of(_mm256_cvtepu16_epi32(x86::load_128(halves)),
                    _mm256_cvtepu16_epi32(x86::load_128(halves + 8)));
  }

  static LOCKSTEP_INLINE Lanes load_bits(const Exponent* bytes) {
    return lanes_of(_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes)),
                    _mm256_cvtepu8_epi32(_mm_loadu_si64(bytes + 8)));
  }

  static LOCKSTEP_INLINE Vec to_floats(Lanes integers) {
    return {_mm256_cvtepi32_ps(side(integers, 0)), _mm256_cvtepi32_ps(side(integers, 1))};
  }

  template <typename Table>
  static LOCKSTEP_INLINE Lanes table_lookup(Lanes indices) {
    const __m256i table = _mm256_broadcastsi128_si256(x86::table_bytes<Table>());
    return lanes_of(_mm256_shuffle_epi8(table, side(indices, 0)),
                    _mm256_shuffle_epi8(table, side(indices, 1)));
  }

  /// table[indices[2 lane]] in each lane.
  static LOCKSTEP_INLINE Lanes gather(const uint32_t* table, const uint16_t* indices) {
    return lanes_of(x86::gather(table, indices), x86::gather(table, indices + kLanes));
  }

  static constexpr int kMostPermutedHalves = 0;

  /// The 16 bytes that one lane has in four vectors.
  static LOCKSTEP_INLINE Vec lane_bytes(const uint32_t* vectors, int64_t lane) {
    const __m128i bytes = x86::lane_words(vectors, lane);
    return to_floats(lanes_of(_mm256_cvtepu8_epi32(bytes),
                              _mm256_cvtepu8_epi32(_mm_unpackhi_epi64(bytes, bytes))));
  }

  /// maddubs multiplies unsigned by signed bytes and saturates each pair's sum at 16 bits. Levels
  /// of 8 bits would pass that, so they go in as the integers' magnitudes, and their signs move to
  /// the activations: a sum then stays within 2 * 128 * 127, even for -128.
  template <typename Block>
  static LOCKSTEP_INLINE __m256i pair_sums(__m256i levels, __m256i quad) {
    if constexpr (kLevelBits<Block> == 8) {
      const auto integers = bit_cast<__m256i>(bit_cast<Words>(levels) ^ 0x80808080U);
      return _mm256_maddubs_epi16(_mm256_abs_epi8(integers), _mm256_sign_epi8(quad, integers));
    } else {
      return _mm256_maddubs_epi16(levels, quad);
    }
  }

  /// Of one part of a group. Pairs are summed in 16 bits for as many steps as cannot overflow:
  /// 2 * 127 * 2^7 is below 2^15.
  template <typename Block, typename Group, int Tokens>
  static LOCKSTEP_INLINE void dots(const Group& group, int part, const ActivationBlock<Block>* x,
                                   int64_t stride, Vec (&result)[Tokens]) {
    constexpr int kSteps = kBlockSize / kQuad / kGroupParts<Block>;
    constexpr int kRun = min64(kSteps, max64(1, 128 >> kLevelBits<Block>));
    __m256i sums[Tokens][2] = {};
    __m256i pairs[Tokens][2] = {};
#pragma GCC unroll 8
    for (int done = 0; done < kSteps; ++done) {
      const int step = part * kSteps + done;
      const Lanes levels = group.levels(step);
#pragma GCC unroll 4
      for (int t = 0; t < Tokens; ++t) {
        const __m256i quad = quad_in_each_lane(x[t * stride].quants + step * kQuad);
#pragma GCC unroll 2
        for (int i = 0; i < 2; ++i) {
          const __m256i next = pair_sums<Block>(side(levels, i), quad);
          pairs[t][i] = done % kRun == 0 ? next : pinned(_mm256_add_epi16(pairs[t][i], next));
          if ((done + 1) % kRun == 0) {
            sums[t][i] = pinned(
                _mm256_add_epi32(sums[t][i], _mm256_madd_epi16(pairs[t][i], _mm256_set1_epi16(1))));
          }
        }
      }
    }
#pragma GCC unroll 4
    for (int t = 0; t < Tokens; ++t) {
      if constexpr (Block::kOffsets == 0 && kLevelBits<Block> != 8) {
        for (__m256i& sum : sums[t]) {
          sum = _mm256_add_epi32(sum, _mm256_set1_epi32(x[t * stride].sums[part]));
        }
      }
      result[t] = to_floats(lanes_of(sums[t][0], sums[t][1]));
    }
  }

  using Slices = PairSlices;
  static constexpr int kSlicedTokens = 8;

  /// The weights' high slices times the whole levels, and their low slices times the high ones.
  template <typename Chunk, int Tokens>
  static LOCKSTEP_INLINE void sliced_dots(const Chunk& chunk, const Slices* x, int64_t stride,
                                          Vec (&result)[Tokens]) {
    constexpr int kSides = Tokens <= 2 ? 2 : 1;  // At once, as far as the registers allow.
    __m256i all[2][Tokens];
#pragma GCC unroll 1
    for (int first_side = 0; first_side < 2; first_side += kSides) {
      __m256i sums[kSides][Tokens] = {};
      chunk.for_each_quad([&](const uint32_t* high, const uint32_t* low,
                              int first) __attribute__((always_inline)) {
#pragma GCC unroll 2
        for (int i = 0; i < kSides; ++i) {
          add_pairs(high + int64_t{8} * (first_side + i), x->whole + first, stride, sums[i]);
          add_pairs(low + int64_t{8} * (first_side + i), x->high + first, stride, sums[i]);
        }
      });
#pragma GCC unroll 16
      for (int i = 0; i < kSides * Tokens; ++i) {
        all[first_side + i / Tokens][i % Tokens] = sums[i / Tokens][i % Tokens];
      }
    }
    for (int t = 0; t < Tokens; ++t) {
      result[t] = to_floats(lanes_of(all[0][t], all[1][t]));
    }
  }

  /// Four signed bytes of each of eight rows, times two pairs of each token.
  template <int Tokens>
  static LOCKSTEP_INLINE void add_pairs(const uint32_t* quads, const int16_t* x, int64_t stride,
                                        __m256i (&sums)[Tokens]) {
    const __m256i bytes = x86::load_256(quads);
    const __m256i even = _mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8);
    const __m256i odd = _mm256_srai_epi16(bytes, 8);
#pragma GCC unroll 8
    for (int t = 0; t < Tokens; ++t) {
      const auto* pairs = reinterpret_cast<const int8_t*>(x) + t * stride * sizeof(Slices);
      sums[t] = pinned(_mm256_add_epi32(
          sums[t], _mm256_add_epi32(_mm256_madd_epi16(even, quad_in_each_lane(pairs)),
                                    _mm256_madd_epi16(odd, quad_in_each_lane(pairs + kQuad)))));
    }
  }
};

}  // namespace

}  // namespace lockstep::cpu
