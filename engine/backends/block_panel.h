// Quantised blocks of several rows, interleaved so that one lane owns one row. A panel has the
// bytes of its blocks and no others, so a packed matrix is as large as a stored one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/q16.h"

namespace lockstep {

/// `Layout` has kRows; kUnitWords, the run of one row's quants that stays together; and
/// slot(row), the index of a row's auxiliary words and scales.
template <typename Block, typename Layout>
struct alignas(4 * Layout::kUnitWords) BlockPanel {
  static constexpr int kRows = Layout::kRows;
  static constexpr int kUnitWords = Layout::kUnitWords;

  // These have an entry for each row, at its slot.
  LOCKSTEP_INLINE const uint32_t* aux(int64_t index) const { return &extras[index * kRows]; }
  LOCKSTEP_INLINE const Half* scales(int64_t index) const {
    return reinterpret_cast<const Half*>(aux(kAuxBytes<Block>)) + index * kRows;
  }

  void put(int row, const Block& block) {
    for (size_t unit = 0; unit < sizeof(block.quants) / sizeof(quants[0][0]); ++unit) {
      __builtin_memcpy(quants[unit][row], block.quants + unit * sizeof(quants[0][0]),
                       sizeof(quants[0][0]));
    }
    auto* bytes = reinterpret_cast<std::byte*>(extras);
    const int64_t slot = Layout::slot(row);
    if constexpr (kAuxBytes<Block> != 0) {
      for (int64_t index = 0; index < kAuxBytes<Block>; ++index) {
        __builtin_memcpy(bytes + 4 * (index * kRows + slot), block.aux + 4 * index, 4);
      }
    }
    for (int64_t index = 0; index < kScales<Block>; ++index) {
      __builtin_memcpy(bytes + 2 * ((2 * kAuxBytes<Block> + index) * kRows + slot),
                       &block.scales[index], 2);
    }
  }

  uint32_t quants[4 * kPieces<Block> / kUnitWords][kRows][kUnitWords];
  uint32_t extras[(2 * kAuxBytes<Block> + kScales<Block>)*kRows / 2];
};

/// One row of a panel.
template <typename Block, typename Layout>
struct PanelRow : RowReader {
  LOCKSTEP_INLINE PanelRow(const BlockPanel<Block, Layout>& rows, int row)
      : panel(&rows), lane(row), group(0) {}

  /// The block that holds `column` of a packed matrix.
  LOCKSTEP_INLINE PanelRow(const std::byte* matrix, int64_t width, int64_t row, int64_t column)
      : panel(reinterpret_cast<const BlockPanel<Block, Layout>*>(matrix) +
              row / Layout::kRows * (width / kBlockValues<Block>)+column / kBlockValues<Block>),
        lane(static_cast<int>(row % Layout::kRows)),
        group(static_cast<int>(column / kBlockSize % Block::kGroups)) {}

  LOCKSTEP_INLINE uint32_t quants(int piece, int word) const {
    const int index = 4 * piece + word;
    return panel->quants[index / Layout::kUnitWords][lane][index % Layout::kUnitWords];
  }
  LOCKSTEP_INLINE uint32_t aux_word(int index) const {
    return panel->aux(index)[Layout::slot(lane)];
  }
  LOCKSTEP_INLINE uint32_t scale_bits(int index) const { return half(index).bits; }
  LOCKSTEP_INLINE float scale(int index) const { return widen(half(index)); }
  LOCKSTEP_INLINE Half half(int index) const { return panel->scales(index)[Layout::slot(lane)]; }

  const BlockPanel<Block, Layout>* panel;
  int lane;
  int group;  ///< Of that column.
};

/// Puts `count` rows in GGUF's layout into panels. The rows that fill the last one are not written.
template <typename Layout>
void pack_blocks(DType dtype, int64_t width, const std::byte* rows, int64_t count,
                 std::byte* destination) {
  const auto pack = [&]<typename Block>(Tag<Block>) {
    static_assert(sizeof(BlockPanel<Block, Layout>) == Layout::kRows * sizeof(Block));
    const int64_t blocks = width / kBlockValues<Block>;
    auto* panels = reinterpret_cast<BlockPanel<Block, Layout>*>(destination);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t b = 0; b < blocks; ++b) {
        panels[row / Layout::kRows * blocks + b].put(
            static_cast<int>(row % Layout::kRows),
            reinterpret_cast<const Block*>(rows)[row * blocks + b]);
      }
    }
  };
  dtype == DType::kQ16 ? pack(Tag<BlockQ16>{}) : with_block_type(dtype, pack);
}

}  // namespace lockstep
