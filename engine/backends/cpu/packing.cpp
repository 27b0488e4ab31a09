#include "engine/backends/cpu/packing.h"

#include "engine/base/error.h"

namespace lockstep::cpu {
namespace {

template <typename Block>
void pack_blocks(const std::byte* row, int64_t width, int64_t lane, std::byte* destination) {
  const auto* blocks = reinterpret_cast<const Block*>(row);
  auto* panels = reinterpret_cast<Panel<Block>*>(destination);
  for (int64_t b = 0; b < width / kBlockSize; ++b) {
    panels[b].scales[lane] = blocks[b].scale;
    for (int64_t group = 0; group < Panel<Block>::kGroups; ++group) {
      std::memcpy(panels[b].quants[group][lane], &blocks[b].quants[group * kQuad], kQuad);
    }
  }
}

void pack_halves(const std::byte* row, int64_t width, int64_t lane, std::byte* destination) {
  for (int64_t k = 0; k < width; ++k) {
    std::memcpy(destination + (k * kLanes + lane) * sizeof(Half), row + k * sizeof(Half),
                sizeof(Half));
  }
}

template <typename Block>
void decode_blocks(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                   float* values) {
  for (int64_t done = 0; done < count; done += kBlockSize) {
    const auto block = block_at<Block>(matrix, row, (first + done) / kBlockSize);
    info(matrix.dtype)
        .decode(reinterpret_cast<const std::byte*>(&block), kBlockSize, values + done);
  }
}

template <typename Element>
void decode_halves(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                   float* values) {
  const auto* panel =
      reinterpret_cast<const Element*>(matrix.data + row / kLanes * panel_bytes(matrix));
  for (int64_t i = 0; i < count; ++i) {
    values[i] = widen(panel[(first + i) * kLanes + row % kLanes]);
  }
}

struct PanelFormat {
  void (*pack_row)(const std::byte* row, int64_t width, int64_t lane, std::byte* destination);
  void (*decode)(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                 float* values);
};

PanelFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return {pack_halves, decode_halves<Half>};
    case DType::kBf16:
      return {pack_halves, decode_halves<BFloat>};
    case DType::kQ8:
      return {pack_blocks<BlockQ8>, decode_blocks<BlockQ8>};
    default:
      LOCKSTEP_ASSERT(dtype == DType::kQ4);
      return {pack_blocks<BlockQ4>, decode_blocks<BlockQ4>};
  }
}

}  // namespace

void pack_panel(const TensorType& type, const std::byte* rows, int64_t count, std::byte* panel) {
  if (count < kLanes) {
    std::memset(panel, 0, kLanes * type.row_bytes());
  }
  for (int64_t lane = 0; lane < count; ++lane) {
    format_of(type.dtype).pack_row(rows + lane * type.row_bytes(), type.shape.width(), lane, panel);
  }
}

void decode_columns(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                    float* values) {
  if (matrix.packed) {
    format_of(matrix.dtype).decode(matrix, row, first, count, values);
    return;
  }
  LOCKSTEP_ASSERT(matrix.dtype == DType::kF32);
  const Row<const float> elements = matrix.row<const float>(row);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = elements[first + i];
  }
}

}  // namespace lockstep::cpu
