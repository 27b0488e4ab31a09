#include "engine/tensor/finite.h"

#include <cstring>

#include "engine/base/error.h"
#include "engine/base/strings.h"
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
    const auto* scales =
        reinterpret_cast<const std::byte*>(reinterpret_cast<const Block*>(row)->scales);
    // Only a format with offsets has a second scale that is a number.
    for (int scale = 0; scale < (Block::kOffsets > 0 ? 2 : 1); ++scale) {
      finite =
          finite && all_finite<uint16_t, sizeof(Block)>(scales + scale * sizeof(Half),
                                                        width / kBlockValues<Block>, kHalfExponent);
    }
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

}  // namespace lockstep
