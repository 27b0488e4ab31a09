#include "reference/oracle/blocks.h"

#include <array>
#include <bit>
#include <utility>

#include "engine/base/error.h"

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
  double half(int64_t byte) const { return halves[bits(byte, 0, 8) + 256 * bits(byte + 1, 0, 8)]; }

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
  return dtype == DType::kQ6K ? 128 * 32 : 128;
}

}  // namespace lockstep::oracle
