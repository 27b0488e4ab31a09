#include "reference/oracle/blocks.h"

#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "engine/base/error.h"
#include "engine/tensor/codebooks.h"

namespace lockstep::oracle {
namespace {

/// A weight is the sum of these.
struct StoredWeight {
  double scaled;
  double offset = 0;
  double low_slice = 0;  ///< A part of `scaled`.
};

/// One block, and one weight in it.
struct Cursor {
  /// `count` bits of a byte, from bit `first`.
  int bits(int64_t byte, int64_t first, int count) const {
    return std::to_integer<int>(block[byte]) >> first & ((1 << count) - 1);
  }
  int signed_byte(int64_t byte) const { return bits(byte, 0, 7) - 128 * bits(byte, 7, 1); }
  int two_bytes(int64_t byte) const { return bits(byte, 0, 8) + 256 * bits(byte + 1, 0, 8); }
  double half(int64_t byte) const { return halves[two_bytes(byte)]; }

  /// The weight's field of `count` bits in an array at `start`. Runs of `run` weights take turns
  /// at the fields of `run` bytes, from the low bits up, and then go on to the next bytes.
  int field(int64_t start, int64_t run, int count) const {
    const int64_t turns = 8 / count;
    return bits(start + i / (run * turns) * run + i % run, i / run % turns * count, count);
  }

  const std::byte* block;
  int64_t i;
  const double* halves = nullptr;  ///< Every F16, by its bits.
};

int non_linear(int index) {
  constexpr std::array kValues = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  return kValues.at(index);
}

/// Q4_K and Q5_K keep eight 6-bit scales and minima in bytes 4 to 15.
StoredWeight with_six_bit_factors(const Cursor& at, int level) {
  const int64_t group = at.i / 32;
  const auto factor = [&](int64_t which) {
    const int64_t byte = 4 + 4 * which + group % 4;
    return group < 4 ? at.bits(byte, 0, 6)
                     : at.bits(8 + group, 4 * which, 4) + 16 * at.bits(byte, 6, 2);
  };
  return {at.half(0) * factor(0) * level, -(at.half(2) * factor(1))};
}

StoredWeight q3_k(const Cursor& at) {
  const Cursor run{at.block, at.i / 16};
  const int scale = run.field(96, 8, 4) + 16 * run.field(104, 4, 2) - 32;
  return {at.half(108) * scale * (at.field(32, 32, 2) + 4 * at.field(0, 32, 1) - 4)};
}

StoredWeight iq4_xs(const Cursor& at) {
  const Cursor group{at.block, at.i / 32};
  const int scale = group.field(4, 1, 4) + 16 * group.field(2, 1, 2) - 32;
  return {at.half(0) * scale * non_linear(at.field(8, 16, 4))};
}

/// A sign, two bits of exponent and one of mantissa, times a power of two.
StoredWeight mxfp4(const Cursor& at) {
  const int code = at.field(1, 16, 4);
  const int exponent = code / 2 % 4;
  const int halves = exponent == 0 ? code % 2 : (2 + code % 2) << (exponent - 1);
  return {std::ldexp(code < 8 ? halves : -halves, at.bits(0, 0, 8) - 128)};
}

/// The weight's digit in a codeword.
template <typename Codebook>
int digit(const Cursor& at, int index) {
  constexpr int kBits = 16 / Codebook::kLength;
  return Codebook::kCodewords[index] >> (at.i % Codebook::kLength * kBits) & ((1 << kBits) - 1);
}

/// The weight's sign, given those of the first seven of its eight: an even number are negative.
int sign_among_seven(const Cursor& at, int seven) {
  const int bit = at.i % 8 < 7 ? seven >> at.i % 8 : std::popcount(static_cast<unsigned>(seven));
  return bit % 2 == 0 ? 1 : -1;
}

/// A group of IQ2_XXS or IQ3_XXS has a word at `byte`, with four times seven signs and a scale.
double signed_scale(const Cursor& at, int64_t byte) {
  const int64_t word = at.two_bytes(byte) + int64_t{65536} * at.two_bytes(byte + 2);
  const auto seven = static_cast<int>(word >> (at.i / 8 % 4 * 7) & 127);
  return at.half(0) * (0.5 + at.bits(byte + 3, 4, 4)) * sign_among_seven(at, seven);
}

StoredWeight iq1(const Cursor& at, double scale, int multiple, int index, int negative_delta) {
  const double delta = negative_delta == 0 ? 0.125 : -0.125;
  return {scale * (2 * multiple + 1) * (digit<Iq1Codebook>(at, index) - 1 + delta)};
}

StoredWeight iq1_s(const Cursor& at) {
  const int group = at.two_bytes(34 + at.i / 32 * 2);
  const int index = at.bits(2 + at.i / 8, 0, 8) + 256 * (group >> (at.i / 8 % 4 * 3) & 7);
  return iq1(at, at.half(0), group >> 12 & 7, index, group >> 15);
}

/// The F16 scale is in the top four bits of the last four 16-bit words.
StoredWeight iq1_m(const Cursor& at) {
  const int scale = at.bits(49, 4, 4) + 16 * at.bits(51, 4, 4) + 256 * at.bits(53, 4, 4) +
                    4096 * at.bits(55, 4, 4);
  const int multiple = at.two_bytes(48 + at.i / 64 * 2) >> (at.i / 16 % 4 * 3) & 7;
  const int high = Cursor{at.block, at.i / 8}.field(32, 1, 4);
  return iq1(at, at.halves[scale], multiple, at.bits(at.i / 8, 0, 8) + 256 * (high % 8), high / 8);
}

template <typename Codebook>
double iq2_magnitude(const Cursor& at, int index) {
  constexpr std::array kValues = {8, 25, 43};
  return kValues.at(digit<Codebook>(at, index)) / 4.0;
}

StoredWeight iq2_xxs(const Cursor& at) {
  const int64_t group = 2 + at.i / 32 * 8;
  return {signed_scale(at, group + 4) *
          iq2_magnitude<Iq2XxsCodebook>(at, at.bits(group + at.i / 8 % 4, 0, 8))};
}

StoredWeight iq2_xs(const Cursor& at) {
  const int code = at.two_bytes(2 + at.i / 8 * 2);
  const double scale = at.half(0) * (0.5 + Cursor{at.block, at.i / 16}.field(66, 1, 4));
  return {scale * iq2_magnitude<Iq2XsCodebook>(at, code % 512) * sign_among_seven(at, code / 512)};
}

StoredWeight iq2_s(const Cursor& at) {
  const Cursor eight{at.block, at.i / 8};
  const int index = eight.field(2, 1, 8) + 256 * eight.field(66, 1, 2);
  const double scale = at.half(0) * (0.5 + Cursor{at.block, at.i / 16}.field(74, 1, 4));
  return {scale * iq2_magnitude<Iq2SCodebook>(at, index) * (1 - 2 * at.field(34, 1, 1))};
}

StoredWeight iq3_xxs(const Cursor& at) {
  constexpr std::array kValues = {4, 12, 20, 28, 36, 44, 52, 62};
  return {signed_scale(at, 66 + at.i / 32 * 4) / 2 *
          kValues.at(digit<Iq3XxsCodebook>(at, at.bits(2 + at.i / 4, 0, 8)))};
}

StoredWeight iq3_s(const Cursor& at) {
  const Cursor four{at.block, at.i / 4};
  const int index = four.field(2, 1, 8) + 256 * four.field(66, 1, 1);
  const double scale = at.half(0) * (2 * Cursor{at.block, at.i / 32}.field(106, 1, 4) + 1);
  return {scale * (2 * digit<Iq3SCodebook>(at, index) + 1) * (1 - 2 * at.field(74, 1, 1))};
}

StoredWeight q16(const Cursor& at) {
  const double scale = std::bit_cast<float>((at.bits(0, 0, 8) + 256U * at.bits(1, 0, 8)) << 16U);
  const double low = scale * at.signed_byte(66 + at.i) / 256;
  return {scale * at.signed_byte(2 + at.i) + low, 0, low};
}

StoredWeight stored_weight(DType dtype, const Cursor& at) {
  switch (dtype) {
    case DType::kQ8_0:
      return {at.half(0) * at.signed_byte(2 + at.i)};
    case DType::kQ4_0:
      return {at.half(0) * (at.field(2, 16, 4) - 8)};
    case DType::kQ4_1:
      return {at.half(0) * at.field(4, 16, 4), at.half(2)};
    case DType::kQ5_0:
      return {at.half(0) * (at.field(6, 16, 4) + 16 * at.field(2, 1, 1) - 16)};
    case DType::kQ5_1:
      return {at.half(0) * (at.field(8, 16, 4) + 16 * at.field(4, 1, 1)), at.half(2)};
    case DType::kQ2K:
      return {at.half(80) * at.bits(at.i / 16, 0, 4) * at.field(16, 32, 2),
              -(at.half(82) * at.bits(at.i / 16, 4, 4))};
    case DType::kQ3K:
      return q3_k(at);
    case DType::kQ4K:
      return with_six_bit_factors(at, at.field(16, 32, 4));
    case DType::kQ5K:
      return with_six_bit_factors(at, at.field(48, 32, 4) + 16 * at.field(16, 32, 1));
    case DType::kQ6K:
      return {at.half(208) * at.signed_byte(192 + at.i / 16) *
              (at.field(0, 64, 4) + 16 * at.field(128, 32, 2) - 32)};
    case DType::kQ16:
      return q16(at);
    case DType::kMxfp4:
      return mxfp4(at);
    case DType::kIq1S:
      return iq1_s(at);
    case DType::kIq1M:
      return iq1_m(at);
    case DType::kIq2Xxs:
      return iq2_xxs(at);
    case DType::kIq2Xs:
      return iq2_xs(at);
    case DType::kIq2S:
      return iq2_s(at);
    case DType::kIq3Xxs:
      return iq3_xxs(at);
    case DType::kIq3S:
      return iq3_s(at);
    case DType::kIq4Nl:
      return {at.half(0) * non_linear(at.field(2, 16, 4))};
    default:
      LOCKSTEP_ASSERT(dtype == DType::kIq4Xs);
      return iq4_xs(at);
  }
}

constexpr bool has_offsets(DType dtype) {
  return dtype == DType::kQ4_1 || dtype == DType::kQ5_1 || dtype == DType::kQ2K ||
         dtype == DType::kQ4K || dtype == DType::kQ5K;
}

/// The compiler then drops the choice of format from the loop.
template <DType Format>
[[gnu::flatten]] void decode_as(const std::byte* blocks, Array& array) {
  const DTypeInfo& type = info(Format);
  const double* halves = all_halves().data();
  const int64_t size = type.block_size;
  for (int64_t first = 0; first < std::ssize(array.values); first += size) {
    for (uint32_t i = 0; i < size; ++i) {
      const StoredWeight weight = stored_weight(Format, {blocks, i, halves});
      array.values[first + i] = weight.scaled;
      if constexpr (Format == DType::kQ16) {
        array.low_slices.push_back(weight.low_slice);
      }
      if constexpr (has_offsets(Format)) {
        array.values[first + i] += array.offsets[first + i] = weight.offset;
      }
    }
    if constexpr (Format == DType::kQ4_0 || Format == DType::kQ5_0) {
      array.minima.push_back(Cursor{blocks, 0, halves}.half(0) *
                             (Format == DType::kQ4_0 ? -8 : -16));
    }
    blocks += type.block_bytes;
  }
}

template <size_t... Indices>
void decode_any(const std::byte* blocks, Array& array, std::index_sequence<Indices...> /*all*/) {
  constexpr std::array kDecoders = {decode_as<static_cast<DType>(Indices)>...};
  kDecoders.at(static_cast<size_t>(array.type.dtype))(blocks, array);
}

}  // namespace

Array decode_blocks(const TensorType& type, const std::byte* blocks) {
  const int64_t count = type.shape.elements();
  Array array{type, std::vector<double>(count),
              std::vector<double>(has_offsets(type.dtype) ? count : 0)};
  decode_any(blocks, array, std::make_index_sequence<static_cast<size_t>(DType::kI32)>{});
  return array;
}

double largest_integer(DType dtype) {
  switch (dtype) {
    case DType::kQ6K:
      return 128 * 32;
    case DType::kIq1M:
      return 15 * 9;
    case DType::kIq2Xs:
    case DType::kIq2S:
      return 31 * 43;
    default:
      return 128;
  }
}

}  // namespace lockstep::oracle
