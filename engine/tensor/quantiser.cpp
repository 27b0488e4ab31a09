#include "engine/tensor/quantiser.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "engine/tensor/codebook_quantiser.h"
#include "engine/tensor/groups.h"

namespace lockstep {
namespace {

using Values = std::span<const float>;

/// The first value of the largest magnitude. As integers, NaNs order above infinity.
float extreme_of(Values values) {
  const auto magnitude = [](float value) { return bit_cast<int32_t>(value) & 0x7FFFFFFF; };
  int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, magnitude(value));
  }
  return *std::ranges::find(values, largest, magnitude);
}

float reciprocal_or_zero(float scale) {
  const float reciprocal = scale == 0 ? 0 : 1 / scale;
  return std::isfinite(reciprocal) ? reciprocal : 0;
}

/// Rounds down, into [0, highest]. A NaN gives zero.
int32_t clamped(float value, int32_t highest) {
  return value > 0 ? static_cast<int32_t>(std::min(value, static_cast<float>(highest))) : 0;
}

/// Sets `bits` bits of a byte that has none of them yet.
void put_bits(uint8_t& byte, int shift, int bits, int32_t value) {
  byte = static_cast<uint8_t>(byte | bit_field(static_cast<uint32_t>(value), 0, bits) << shift);
}

/// For a tabled format, `level` is the place in the table.
template <typename Block>
void put_level(Block& block, int index, int32_t level) {
  const int group = index / static_cast<int>(kBlockSize);
  const int half = index / kPieceBytes % 2;
  const auto put = [&](BitPlane plane, int bits, int32_t value) {
    put_bits(block.quants[plane.piece * kPieceBytes + index % kPieceBytes], plane.shift, bits,
             value);
  };
  put(Block::low(group, half), Block::kLowBits, level);
  if constexpr (Block::kHighBits > 0 && Block::kGroups == 1) {
    put_bits(block.aux[index / 8], index % 8, 1, level >> Block::kLowBits);
  } else if constexpr (Block::kHighBits > 0) {
    put(Block::high(group, half), Block::kHighBits, level >> Block::kLowBits);
  }
}

/// The level nearest to `value` in a run whose weights are `step * integer + offset`.
template <typename Block>
int32_t nearest_level(float value, float reciprocal_step, float offset) {
  const float integer = (value - offset) * reciprocal_step;
  if constexpr (Block::kTabled) {
    int32_t place = 0;
    for (uint32_t next = 1; next < 16; ++next) {
      const uint32_t pair = RowReader::table_lookup<ByteTable<Block>>(next << 8U | (next - 1));
      const auto between = static_cast<float>(bit_field(pair, 0, 8) + bit_field(pair, 8, 8)) / 2;
      place += integer + kZeroLevel<Block> > between ? 1 : 0;
    }
    return place;
  } else {
    return clamped(integer + (kZeroLevel<Block> + 0.5F), (1 << kLevelBits<Block>)-1);
  }
}

struct Range {
  float step;
  float offset;
};

/// Without an offset, the extreme maps to the lowest integer: that end reaches further.
template <typename Block>
Range range_of(Values values) {
  if constexpr (Block::kOffsets == 0) {
    return {extreme_of(values) / (Block::kTabled ? -127 : -kZeroLevel<Block>), 0};
  } else {
    const auto [lowest, highest] = std::ranges::minmax(values);
    // The offsets of a long block are multiples of one number, and so share their sign.
    const float offset = Block::kGroups == 1 ? lowest : std::min(lowest, 0.0F);
    return {(highest - offset) / ((1 << kLevelBits<Block>)-1), offset};
  }
}

void quantise(Values values, BlockQ8_0& block) {
  const float scale = std::abs(extreme_of(values)) / 127;
  const float reciprocal = reciprocal_or_zero(scale);
  block.scales[0] = narrow<Half>(scale);
  for (int i = 0; i < kBlockSize; ++i) {
    // Halves round away from zero: doubling the exact fraction carries them over.
    const float scaled = values[i] * reciprocal;
    const auto whole = static_cast<int32_t>(scaled);
    const auto carry = static_cast<int32_t>(2 * (scaled - static_cast<float>(whole)));
    block.quants[i] = static_cast<uint8_t>(whole + carry);
  }
}

/// The largest value falls among the integers 8 to 16, and ties go to the smaller magnitude.
void quantise(Values values, BlockMxfp4& block) {
  const auto exponent = static_cast<int>(bit_field(bit_cast<uint32_t>(extreme_of(values)), 23, 8));
  block.scales[0].bits = static_cast<uint8_t>(std::max(exponent - 2, 0));
  const float scale = widen(block.scales[0]);
  for (int i = 0; i < kBlockSize; ++i) {
    int32_t place = 0;
    for (int next = 1; next < 8; ++next) {
      const int sum = BlockMxfp4::kIntegers[next - 1] + BlockMxfp4::kIntegers[next];
      place += std::abs(values[i]) > static_cast<float>(sum) / 2 * scale ? 1 : 0;
    }
    put_level(block, i, place > 0 && values[i] < 0 ? place + 8 : place);
  }
}

template <typename Block>
requires(Block::kGroups == 1) void quantise(Values values, Block& block) {
  const Range range = range_of<Block>(values);
  block.scales[0] = narrow<Half>(range.step);
  if constexpr (Block::kOffsets > 0) {
    block.scales[1] = narrow<Half>(range.offset);
  }
  const float reciprocal = reciprocal_or_zero(range.step);
  for (int i = 0; i < kBlockSize; ++i) {
    put_level(block, i, nearest_level<Block>(values[i], reciprocal, range.offset));
  }
}

/// The bits in which a long block keeps each run's step, as a multiple of its own scale.
template <typename Block>
constexpr int kMultipleBits = Block::kType == DType::kQ6K ? 8
                                                          : (Block::kType == DType::kQ2K ? 4 : 6);

// These store a run's multiples of the two scales. A signed one comes plus half its range.

template <typename Block>
void put_multiples(Block& block, int run, std::array<int32_t, 2> multiples) {
  for (int which = 0; which < 2; ++which) {
    uint8_t& byte = block.aux[4 * which + run % 4];
    if (run < 4) {
      put_bits(byte, 0, 6, multiples[which]);
    } else {
      put_bits(block.aux[4 + run], 4 * which, 4, multiples[which]);
      put_bits(byte, 6, 2, multiples[which] >> 4);
    }
  }
}

void put_multiples(BlockQ6K& block, int run, std::array<int32_t, 2> multiples) {
  put_bits(block.aux[run], 0, 8, multiples[0] ^ 0x80);
}

void put_multiples(BlockQ3K& block, int run, std::array<int32_t, 2> multiples) {
  put_bits(block.aux[run % 8], run / 8 * 4, 4, multiples[0]);
  put_bits(block.aux[8 + run % 4], run / 4 * 2, 2, multiples[0] >> 4);
}

void put_multiples(BlockQ2K& block, int run, std::array<int32_t, 2> multiples) {
  put_bits(block.aux[run], 0, 8, multiples[0] | multiples[1] << 4);
}

void put_multiples(BlockIq4Xs& block, int run, std::array<int32_t, 2> multiples) {
  put_bits(block.aux[run / 2], run % 2 * 4, 4, multiples[0]);
  block.scales[1].bits = static_cast<uint16_t>(block.scales[1].bits | multiples[0] >> 4 << 2 * run);
}

/// Quantises the runs' steps and offsets in their turn.
template <typename Block>
void put_factors(Values values, Block& block) {
  constexpr int kRuns = Block::kGroups * kGroupParts<Block>;
  constexpr int32_t kHighest = (1 << kMultipleBits<Block>)-1;
  constexpr int32_t kZero = Block::kOffsets > 0 ? 0 : (kHighest + 1) / 2;
  std::array<std::array<float, kRuns>, 2> wanted{};
  for (int run = 0; run < kRuns; ++run) {
    const size_t length = values.size() / kRuns;
    const Range range = range_of<Block>(values.subspan(run * length, length));
    wanted[0][run] = range.step;
    wanted[1][run] = 0 - range.offset;
  }
  std::array<float, 2> reciprocals{};
  for (int which = 0; which < (Block::kOffsets > 0 ? 2 : 1); ++which) {
    block.scales[which] = narrow<Half>(extreme_of(wanted[which]) / (kZero > 0 ? -kZero : kHighest));
    reciprocals[which] = reciprocal_or_zero(widen(block.scales[which]));
  }
  for (int run = 0; run < kRuns; ++run) {
    const auto multiple = [&](int which) {
      return clamped(wanted[which][run] * reciprocals[which] + (kZero + 0.5F), kHighest);
    };
    put_multiples(block, run, {multiple(0), multiple(1)});
  }
}

template <typename Block>
requires(Block::kGroups > 1) void quantise(Values values, Block& block) {
  put_factors(values, block);
  for (int first = 0; first < kBlockValues<Block>; first += kPieceBytes) {
    const int half = first / kPieceBytes % 2;
    const GroupFactors<float> factors = Block::factors(FileReader(block), first / kPieceBytes / 2);
    const float reciprocal =
        reciprocal_or_zero(factors.scale * (Block::kHalved ? factors.multipliers[half] : 1));
    const float offset = factors.offsets[Block::kOffsets == 2 ? half : 0];
    for (int i = first; i < first + kPieceBytes; ++i) {
      put_level(block, i, nearest_level<Block>(values[i], reciprocal, offset));
    }
  }
}

template <typename Block>
void make_non_finite(Block& block) {
  block.scales[0] = narrow<Half>(NAN);
}

/// No scale is NaN, but the largest overflows.
void make_non_finite(BlockMxfp4& block) {
  block.scales[0].bits = 0xFF;
  std::ranges::fill(block.quants, 0x77);
}

template <typename Block>
void store_block(Values values, std::byte* stored) {
  const bool finite = std::isfinite(extreme_of(values));
  if constexpr (kHasCodebook<Block>) {
    write_codes(Block::kType,
                finite ? choose_codes(Block::kType, values) : BlockCodes{narrow<Half>(NAN)},
                stored);
  } else {
    Block block{};
    finite ? quantise(values, block) : make_non_finite(block);
    *reinterpret_cast<Block*>(stored) = block;
  }
}

}  // namespace

void quantise_blocks(DType dtype, const float* values, int64_t count, std::byte* destination) {
  with_block_type(dtype, [&]<typename Block>(Tag<Block>) {
    for (int64_t index = 0; index < count / kBlockValues<Block>; ++index) {
      store_block<Block>(Values(values + index * kBlockValues<Block>, kBlockValues<Block>),
                         destination + index * sizeof(Block));
    }
  });
}

}  // namespace lockstep
