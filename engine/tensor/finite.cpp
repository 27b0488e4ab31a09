#include "engine/tensor/finite.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/tensor/codes.h"
#include "engine/tensor/half.h"
#include "engine/tensor/q16.h"

namespace lockstep {
namespace {

constexpr uint16_t kHalfExponent = 0x7C00;

/// Whether none of `count` floats, `stride` bytes apart, has every bit of its exponent set.
template <typename Bits, size_t Stride = sizeof(Bits)>
bool all_finite(const std::byte* first, int64_t count, Bits exponent) {
  Bits found = 0;
  for (int64_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, first + i * Stride, sizeof(bits));
    found |= (bits & exponent) == exponent ? 1 : 0;
  }
  return found == 0;
}

template <typename Block>
bool has_finite_weights(Tag<Block> /*format*/, const std::byte* row, int64_t blocks) {
  bool finite = true;
  if constexpr (kHasCodebook<Block>) {
    for (int64_t index = 0; index < blocks && finite; ++index) {
      finite = std::isfinite(widen(read_scale(Block::kType, row + index * sizeof(Block))));
    }
  } else {
    const auto* scales =
        reinterpret_cast<const std::byte*>(reinterpret_cast<const Block*>(row)->scales);
    // Only a format with offsets has a second scale that is a number.
    for (int scale = 0; scale < (Block::kOffsets > 0 ? 2 : 1) && finite; ++scale) {
      finite =
          all_finite<uint16_t, sizeof(Block)>(scales + scale * sizeof(Half), blocks, kHalfExponent);
    }
  }
  return finite;
}

/// Every scale is a number, but from 2^125 on the larger integers overflow.
bool has_finite_weights(Tag<BlockMxfp4> /*format*/, const std::byte* row, int64_t blocks) {
  const auto is_finite = [](const BlockMxfp4& block) {
    if (block.scales[0].bits < 128 + 125) {
      return true;
    }
    std::array<float, kBlockSize> weights{};
    decode_group<BlockMxfp4>(FileReader(block), 0, weights.data());
    return std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); });
  };
  const auto* first = reinterpret_cast<const BlockMxfp4*>(row);
  return std::all_of(first, first + blocks, is_finite);
}

bool is_finite_row(DType dtype, const std::byte* row, int64_t width) {
  switch (dtype) {
    case DType::kF32:
      return all_finite<uint32_t>(row, width, 0x7F800000U);
    case DType::kF16:
      return all_finite<uint16_t>(row, width, kHalfExponent);
    case DType::kBf16:
      return all_finite<uint16_t>(row, width, 0x7F80);
    case DType::kQ16:
      return all_finite<uint16_t, sizeof(BlockQ16)>(row, width / BlockQ16::kValues, 0x7F80);
    default:
      break;
  }
  bool finite = true;
  with_block_type(dtype, [&]<typename Block>(Tag<Block>) {
    finite = has_finite_weights(Tag<Block>{}, row, width / kBlockValues<Block>);
  });
  return finite;
}

}  // namespace

TensorSource refusing_non_finite(TensorSource source, std::string tensor, std::string cause) {
  const TensorType type = source.type;
  return {type, [type, read = std::move(source.read_rows), tensor = std::move(tensor),
                 cause = std::move(cause)](int64_t first, int64_t count, std::byte* destination) {
            read(first, count, destination);
            const int64_t row_bytes = type.row_bytes();
            for (int64_t row = 0; row < count; ++row) {
              if (!is_finite_row(type.dtype, destination + row * row_bytes, type.shape.width())) {
                refuse("{}, row {}: {}", tensor, with_commas(first + row), cause);
              }
            }
          }};
}

void canonicalise_nans(Tensor& tensor) {
  const auto replace = []<typename Element>(std::span<Element> values) {
    std::ranges::replace_if(
        values, [](Element value) { return std::isnan(widen(value)); },
        narrow<Element>(std::numeric_limits<float>::quiet_NaN()));
  };
  if (tensor.type().dtype == DType::kF16) {
    replace(tensor.values<Half>());
  } else if (tensor.type().dtype == DType::kF32) {
    replace(tensor.values<float>());
  }
}

}  // namespace lockstep
