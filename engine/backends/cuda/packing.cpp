#include "engine/backends/cuda/packing.h"

#include <cstring>

#include "engine/base/error.h"

namespace lockstep::cuda {
namespace {

template <typename Block>
std::vector<std::byte> pack(int64_t width, const std::vector<std::byte>& rows) {
  const int64_t blocks = width / kBlockSize;
  const int64_t count = std::ssize(rows) / (blocks * int64_t{sizeof(Block)});
  std::vector<std::byte> packed(ceil_div(count, kPanelRows) * blocks * sizeof(Panel<Block>));
  const auto* source = reinterpret_cast<const Block*>(rows.data());
  for (int64_t row = 0; row < count; ++row) {
    auto* panels = reinterpret_cast<Panel<Block>*>(packed.data()) + row / kPanelRows * blocks;
    const auto lane = static_cast<int>(row % kPanelRows);
    for (int64_t b = 0; b < blocks; ++b) {
      const Block& block = source[row * blocks + b];
      panels[b].scales[Panel<Block>::scale_slot(lane)] = block.scale;
      for (int64_t piece = 0; piece < Panel<Block>::kPieces; ++piece) {
        std::memcpy(panels[b].quants[piece][lane], &block.quants[piece * kPieceBytes], kPieceBytes);
      }
    }
  }
  return packed;
}

}  // namespace

std::vector<std::byte> pack_panels(const TensorType& type, const std::vector<std::byte>& rows) {
  LOCKSTEP_ASSERT(type.dtype == DType::kQ8 || type.dtype == DType::kQ4);
  return (type.dtype == DType::kQ8 ? pack<BlockQ8> : pack<BlockQ4>)(type.shape.width(), rows);
}

}  // namespace lockstep::cuda
