#include "engine/tensor/source.h"

#include <algorithm>
#include <memory>

#include "engine/base/error.h"
#include "engine/base/portable.h"

namespace lockstep {

std::vector<std::byte> TensorSource::read(int64_t first, int64_t count) const {
  std::vector<std::byte> bytes(count * type.row_bytes());
  read_rows(first, count, bytes.data());
  return bytes;
}

int64_t TensorSource::rows_per_piece(int64_t multiple) const {
  constexpr int64_t kValuesPerPiece = int64_t{1} << 18;
  return round_up(ceil_div(kValuesPerPiece, type.shape.width()), multiple);
}

TensorSource source_from_bytes(const TensorType& type, std::vector<std::byte> bytes) {
  LOCKSTEP_ASSERT(std::ssize(bytes) == type.bytes());
  const auto owned = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  const int64_t row_bytes = type.row_bytes();
  return {type, [owned, row_bytes](int64_t first, int64_t count, std::byte* destination) {
            std::copy_n(owned->data() + first * row_bytes, count * row_bytes, destination);
          }};
}

TensorSource converted(const TensorSource& source, DType dtype) {
  if (source.type.dtype == dtype) {
    return source;
  }
  const TensorType type{dtype, source.type.shape};
  LOCKSTEP_ASSERT(type.shape.width() % info(dtype).block_size == 0);
  return {
      type, [source, type](int64_t first, int64_t count, std::byte* destination) {
        const int64_t width = type.shape.width();
        const std::vector<std::byte> stored = source.read(first, count);
        std::vector<float> row(width);
        for (int64_t r = 0; r < count; ++r) {
          info(source.type.dtype).decode(&stored[r * source.type.row_bytes()], width, row.data());
          info(type.dtype).encode(row.data(), width, destination + r * type.row_bytes());
        }
      }};
}

}  // namespace lockstep
