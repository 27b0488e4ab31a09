// The SIMD layer for 64-bit Arm with the dot product instructions: 16 lanes are four registers.
#include <arm_neon.h>

#include "engine/backends/cpu/simd/make_routines.h"
#include "engine/base/small_vector.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kQuarter = 4;

struct Floats {
  Floats() = default;
  LOCKSTEP_INLINE Floats(float32x4_t a, float32x4_t b, float32x4_t c, float32x4_t d)
      : quarters{a, b, c, d} {}
  LOCKSTEP_INLINE explicit Floats(float value) {
    for (float32x4_t& quarter : quarters) {
      quarter = vdupq_n_f32(value);
    }
  }

  LOCKSTEP_INLINE float32x4_t operator[](int64_t quarter) const { return quarters[quarter]; }

  float32x4_t quarters[4];
};

using Word4s = SmallVector<uint32x4_t, 4>;

template <typename Result, typename Quarter>
LOCKSTEP_INLINE Result by_quarters(const Quarter& quarter) {
  return {quarter(0), quarter(1), quarter(2), quarter(3)};
}

// The operations of math/scalar.h.

LOCKSTEP_INLINE Floats operator+(Floats a, Floats b) {
  return by_quarters<Floats>([&](int64_t i) { return vaddq_f32(a[i], b[i]); });
}

LOCKSTEP_INLINE Floats operator-(Floats a, Floats b) {
  return by_quarters<Floats>([&](int64_t i) { return vsubq_f32(a[i], b[i]); });
}

LOCKSTEP_INLINE Floats operator*(Floats a, Floats b) {
  return by_quarters<Floats>([&](int64_t i) { return vmulq_f32(a[i], b[i]); });
}

LOCKSTEP_INLINE Floats operator/(Floats a, Floats b) {
  return by_quarters<Floats>([&](int64_t i) { return vdivq_f32(a[i], b[i]); });
}

LOCKSTEP_INLINE Word4s operator<(Floats a, Floats b) {
  return by_quarters<Word4s>([&](int64_t i) { return vcltq_f32(a[i], b[i]); });
}

LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return by_quarters<Floats>([&](int64_t i) { return vfmaq_f32(c[i], a[i], b[i]); });
}

LOCKSTEP_INLINE Floats select(Word4s condition, Floats if_true, Floats if_false) {
  return by_quarters<Floats>(
      [&](int64_t i) { return vbslq_f32(condition.values[i], if_true[i], if_false[i]); });
}

// Arm's own maximum and minimum treat NaN and the two zeros otherwise.

LOCKSTEP_INLINE Floats maximum(Floats candidate, Floats current) {
  return select(current < candidate, candidate, current);
}

LOCKSTEP_INLINE Floats minimum(Floats candidate, Floats current) {
  return select(candidate < current, candidate, current);
}

LOCKSTEP_INLINE Floats low_bits_as_exponent(Floats x) {
  return by_quarters<Floats>(
      [&](int64_t i) { return bit_cast<float32x4_t>(bit_cast<uint32x4_t>(x[i]) << 23U); });
}

/// Four 16-bit values from the `quarter`th four on.
LOCKSTEP_INLINE uint16x4_t load_shorts(const void* values, int64_t quarter) {
  return vld1_u16(static_cast<const uint16_t*>(values) + quarter * kQuarter);
}

struct Neon {
  using Vec = Floats;
  using Words = uint32_t __attribute__((vector_size(16)));
  using Lanes = Word4s;  ///< A word for each of 16 lanes.
  using Longs = uint64_t __attribute__((vector_size(16)));
  static constexpr int kAccumulators = 6;
  static constexpr int kTileTokens = 2;
  static constexpr int kMostUnstagedKTokens = 2 * kTileTokens;
  static constexpr int64_t kPrefetchBytes = 2048;
  static constexpr bool kPrefetchesTwice = false;

  /// The whole products of each lane's lower 32 bits.
  static LOCKSTEP_INLINE Longs multiply_lows(Longs a, Longs b) {
    return bit_cast<Longs>(
        vmull_u32(vmovn_u64(bit_cast<uint64x2_t>(a)), vmovn_u64(bit_cast<uint64x2_t>(b))));
  }

  static LOCKSTEP_INLINE Vec load(const float* x) {
    return by_quarters<Vec>([&](int64_t i) { return vld1q_f32(x + i * kQuarter); });
  }

  static LOCKSTEP_INLINE Vec load(const Half* x) {
    return by_quarters<Vec>(
        [&](int64_t i) { return vcvt_f32_f16(vreinterpret_f16_u16(load_shorts(x, i))); });
  }

  static LOCKSTEP_INLINE Vec load(const BFloat* x) {
    return by_quarters<Vec>(
        [&](int64_t i) { return vreinterpretq_f32_u32(vshll_n_u16(load_shorts(x, i), 16)); });
  }

  static LOCKSTEP_INLINE void store(float* y, Vec value) {
    for (int64_t i = 0; i < 4; ++i) {
      vst1q_f32(y + i * kQuarter, value[i]);
    }
  }

  static LOCKSTEP_INLINE void store(Half* y, Vec value) {
    for (int64_t i = 0; i < 4; ++i) {
      vst1_u16(&y[i * kQuarter].bits, vreinterpret_u16_f16(vcvt_f16_f32(value[i])));
    }
  }

  static LOCKSTEP_INLINE Vec load_first(const float* x, int64_t count) {
    float lanes[kLanes] = {};
    __builtin_memcpy(lanes, x, min64(count, kLanes) * sizeof(float));
    return load(lanes);
  }

  static LOCKSTEP_INLINE void store_first(float* y, Vec value, int64_t count) {
    float lanes[kLanes];
    store(lanes, value);
    __builtin_memcpy(y, lanes, min64(count, kLanes) * sizeof(float));
  }

  static LOCKSTEP_INLINE Vec keep_first(Vec value, int64_t count, Vec others) {
    const float32x4_t first = {0, 1, 2, 3};
    return select(Vec(first, first + 4, first + 8, first + 12) < Vec(static_cast<float>(count)),
                  value, others);
  }

  /// Folds the upper half onto the lower, four times.
  static LOCKSTEP_INLINE float fold_sum(Vec x) {
    const float32x4_t four = vaddq_f32(vaddq_f32(x[0], x[2]), vaddq_f32(x[1], x[3]));
    return vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
  }

  /// No lane may be NaN.
  static LOCKSTEP_INLINE float fold_max(Vec x) {
    return vmaxvq_f32(vmaxq_f32(vmaxq_f32(x[0], x[2]), vmaxq_f32(x[1], x[3])));
  }

  static LOCKSTEP_INLINE void transpose_8x8(const float* from, int64_t from_stride, float* to,
                                            int64_t to_stride) {
    for (int64_t row = 0; row < 8; row += kQuarter) {
      for (int64_t column = 0; column < 8; column += kQuarter) {
        const auto x = by_quarters<Vec>(
            [&](int64_t i) { return vld1q_f32(from + (row + i) * from_stride + column); });
        const float32x4x2_t even = vzipq_f32(x[0], x[2]);
        const float32x4x2_t odd = vzipq_f32(x[1], x[3]);
        for (int64_t pair = 0; pair < 2; ++pair) {
          float* line = to + (column + 2 * pair) * to_stride + row;
          vst1q_f32(line, vzip1q_f32(even.val[pair], odd.val[pair]));
          vst1q_f32(line + to_stride, vzip2q_f32(even.val[pair], odd.val[pair]));
        }
      }
    }
  }

  static LOCKSTEP_INLINE uint32_t largest_magnitude_bits(Vec a, Vec b) {
    uint32x4_t largest = vdupq_n_u32(0);
    for (int64_t i = 0; i < 4; ++i) {
      largest = vmaxq_u32(largest, bit_cast<uint32x4_t>(a[i]) & 0x7FFFFFFFU);
      largest = vmaxq_u32(largest, bit_cast<uint32x4_t>(b[i]) & 0x7FFFFFFFU);
    }
    return vmaxvq_u32(largest);
  }

  /// Stores 32 small integers as bytes.
  static LOCKSTEP_INLINE void store_quants(int8_t* y, Vec a, Vec b) {
    const auto eight = [](float32x4_t low, float32x4_t high) {
      return vmovn_s16(vcombine_s16(vmovn_s32(vcvtq_s32_f32(low)), vmovn_s32(vcvtq_s32_f32(high))));
    };
    vst1q_s8(y, vcombine_s8(eight(a[0], a[1]), eight(a[2], a[3])));
    vst1q_s8(y + kLanes, vcombine_s8(eight(b[0], b[1]), eight(b[2], b[3])));
  }

  static LOCKSTEP_INLINE Lanes load_words(const uint32_t* words) {
    return by_quarters<Lanes>([&](int64_t i) { return vld1q_u32(words + i * kQuarter); });
  }

  static LOCKSTEP_INLINE void store_words(uint32_t* words, Lanes lanes) {
    for (int64_t i = 0; i < 4; ++i) {
      vst1q_u32(words + i * kQuarter, lanes.values[i]);
    }
  }

  static LOCKSTEP_INLINE Lanes load_bits(const Half* halves) {
    return by_quarters<Lanes>([&](int64_t i) { return vmovl_u16(load_shorts(halves, i)); });
  }

  static LOCKSTEP_INLINE Lanes load_bits(const Exponent* exponents) {
    const uint8x16_t bytes = vld1q_u8(&exponents->bits);
    const uint16x8_t low = vmovl_u8(vget_low_u8(bytes));
    const uint16x8_t high = vmovl_high_u8(bytes);
    return {vmovl_u16(vget_low_u16(low)), vmovl_high_u16(low), vmovl_u16(vget_low_u16(high)),
            vmovl_high_u16(high)};
  }

  static LOCKSTEP_INLINE Vec to_floats(Lanes integers) {
    return by_quarters<Vec>(
        [&](int64_t i) { return vcvtq_f32_s32(vreinterpretq_s32_u32(integers.values[i])); });
  }

  template <typename Table>
  static LOCKSTEP_INLINE Lanes table_lookup(Lanes indices) {
    const uint8x16_t table = vcombine_u8(vcreate_u8(Table::kLow), vcreate_u8(Table::kHigh));
    return by_quarters<Lanes>([&](int64_t i) {
      return vreinterpretq_u32_u8(vqtbl1q_u8(table, vreinterpretq_u8_u32(indices.values[i])));
    });
  }

  /// table[indices[2 lane]] in each lane.
  static LOCKSTEP_INLINE Lanes gather(const uint32_t* table, const uint16_t* indices) {
    return by_quarters<Lanes>([&](int64_t i) {
      const uint16_t* own = indices + 2 * i * kQuarter;
      return uint32x4_t{table[own[0]], table[own[2]], table[own[4]], table[own[6]]};
    });
  }

  static constexpr int kMostPermutedHalves = 0;

  /// The 16 bytes that one lane has in four vectors.
  static LOCKSTEP_INLINE Vec lane_bytes(const uint32_t* vectors, int64_t lane) {
    const int32x4_t shifts = {0, -8, -16, -24};
    return to_floats(by_quarters<Lanes>([&](int64_t i) {
      return vshlq_u32(vdupq_n_u32(vectors[i * kLanes + lane]), shifts) & 0xFFU;
    }));
  }

  /// Of one part of a group. sdot wants both sides signed: levels of 8 bits go in as their
  /// integers, and smaller ones as they are.
  template <typename Block, typename Group, int Tokens>
  static LOCKSTEP_INLINE void dots(const Group& group, int part, const ActivationBlock<Block>* x,
                                   int64_t stride, Vec (&result)[Tokens]) {
    constexpr int kSteps = kGroupQuads / kGroupParts<Block>;
    constexpr bool kWide = kLevelBits<Block> == 8;
    int32x4_t sums[Tokens][4] = {};
#pragma GCC unroll 8
    for (int step = part * kSteps; step < (part + 1) * kSteps; ++step) {
      const Lanes weights = group.levels(step) ^ (kWide ? 0x80808080U : 0U);
      for (int t = 0; t < Tokens; ++t) {
        uint32_t quad = 0;
        __builtin_memcpy(&quad, x[t * stride].quants + step * kQuad, sizeof(quad));
        for (int i = 0; i < 4; ++i) {
          sums[t][i] = vdotq_s32(sums[t][i], vreinterpretq_s8_u32(weights.values[i]),
                                 vreinterpretq_s8_u32(vdupq_n_u32(quad)));
        }
      }
    }
    for (int t = 0; t < Tokens; ++t) {
      int32_t correction = 0;
      if constexpr (Block::kOffsets == 0 && !kWide) {
        correction = x[t * stride].sums[part];
      }
      result[t] =
          by_quarters<Vec>([&](int64_t i) { return vcvtq_f32_s32(sums[t][i] + correction); });
    }
  }

  using Slices = ByteSlices;
  static constexpr int kSlicedTokens = 2;

  template <typename Chunk, int Tokens>
  static LOCKSTEP_INLINE void sliced_dots(const Chunk& chunk, const Slices* x, int64_t stride,
                                          Vec (&result)[Tokens]) {
    const auto add = [](int32x4_t sum, const uint32_t* weights, const int8_t* values) {
      uint32_t quad = 0;
      __builtin_memcpy(&quad, values, sizeof(quad));
      return vdotq_s32(sum, vreinterpretq_s8_u32(vld1q_u32(weights)),
                       vreinterpretq_s8_u32(vdupq_n_u32(quad)));
    };
    int32x4_t highs[Tokens][4] = {};
    int32x4_t mixed[Tokens][4] = {};
    chunk.for_each_quad([&](const uint32_t* high, const uint32_t* low, int first) {
      for (int t = 0; t < Tokens; ++t) {
        for (int64_t i = 0; i < 4; ++i) {
          highs[t][i] = add(highs[t][i], high + i * kQuarter, x[t * stride].high + first);
          mixed[t][i] = add(mixed[t][i], low + i * kQuarter, x[t * stride].high + first);
          mixed[t][i] = add(mixed[t][i], high + i * kQuarter, x[t * stride].low + first);
        }
      }
    });
    for (int t = 0; t < Tokens; ++t) {
      result[t] = by_quarters<Vec>(
          [&](int64_t i) { return vcvtq_f32_s32(highs[t][i] * 256 + mixed[t][i]); });
    }
  }
};

}  // namespace

constinit const Routines kNeonRoutines = make_routines<Neon>("neon", AllBlocks{});

}  // namespace lockstep::cpu
