#include "engine/backends/cpu/packing.h"

#include "engine/base/error.h"

namespace lockstep::cpu {
namespace {

void pack_halves(const std::byte* row, int64_t width, int64_t lane, std::byte* destination) {
  for (int64_t k = 0; k < width; ++k) {
    std::memcpy(destination + (k * kLanes + lane) * sizeof(Half), row + k * sizeof(Half),
                sizeof(Half));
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

}  // namespace

void pack_panel(const TensorType& type, const std::byte* rows, int64_t count, std::byte* panel) {
  if (count < kLanes) {
    std::memset(panel, 0, kLanes * type.row_bytes());
  }
  if (is_quantised(type.dtype)) {
    pack_blocks<PanelLayout>(type.dtype, type.shape.width(), rows, count, panel);
    return;
  }
  for (int64_t lane = 0; lane < count; ++lane) {
    pack_halves(rows + lane * type.row_bytes(), type.shape.width(), lane, panel);
  }
}

void decode_columns(const TensorView& matrix, int64_t row, int64_t first, int64_t count,
                    float* values) {
  if (matrix.dtype == DType::kQ16) {
    for (int64_t i = first; i < first + count; ++i) {
      *values++ = BlockQ16::weight(block_at<BlockQ16>(matrix, row, i),
                                   static_cast<int>(i % BlockQ16::kValues));
    }
    return;
  }
  if (is_quantised(matrix.dtype)) {
    with_block_type(matrix.dtype, [&]<typename Block>(Tag<Block>) {
      for (int64_t done = 0; done < count; done += kBlockSize) {
        const auto block = block_at<Block>(matrix, row, first + done);
        decode_group<Block>(block, block.group, values + done);
      }
    });
    return;
  }
  if (matrix.packed) {
    (matrix.dtype == DType::kF16 ? decode_halves<Half> : decode_halves<BFloat>)(matrix, row, first,
                                                                                count, values);
    return;
  }
  LOCKSTEP_ASSERT(matrix.dtype == DType::kF32);
  const Row<const float> elements = matrix.row<const float>(row);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = elements[first + i];
  }
}

}  // namespace lockstep::cpu
