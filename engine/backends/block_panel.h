// Quantised blocks of several rows, interleaved so that one lane owns one row. A panel has the
// bytes of its blocks and no others, so a packed matrix is as large as a stored one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/codes.h"
#include "engine/tensor/q16.h"

namespace lockstep {

template <int Pieces, typename Layout>
struct PanelQuants {
  uint32_t quants[4 * Pieces / Layout::kUnitWords][Layout::kRows][Layout::kUnitWords];
};

template <typename Layout>
struct PanelQuants<0, Layout> {};

/// `Layout` has kRows; kUnitWords, the run of one row's quants that stays together; and
/// slot(row), the index of a row's auxiliary words and scales.
template <typename Block, typename Layout>
struct alignas(4 * Layout::kUnitWords) BlockPanel : PanelQuants<kPieces<Block>, Layout> {
  using Scale = ScaleOf<Block>;
  static constexpr int kRows = Layout::kRows;

  // These have an entry for each row, at its slot.
  LOCKSTEP_INLINE const uint32_t* aux(int64_t index) const { return &extras[index * kRows]; }
  LOCKSTEP_INLINE const Scale* scales(int64_t index) const {
    return reinterpret_cast<const Scale*>(aux(kAuxBytes<Block>)) + index * kRows;
  }

  void put(int row, const Block& block) {
    if constexpr (kPieces<Block> != 0) {
      constexpr size_t kUnitBytes = sizeof(this->quants[0][0]);
      for (size_t unit = 0; unit < sizeof(block.quants) / kUnitBytes; ++unit) {
        __builtin_memcpy(this->quants[unit][row], block.quants + unit * kUnitBytes, kUnitBytes);
      }
    }
    auto* bytes = reinterpret_cast<std::byte*>(extras);
    const int64_t slot = Layout::slot(row);
    if constexpr (kAuxBytes<Block> != 0) {
      for (int64_t index = 0; index < kAuxBytes<Block>; ++index) {
        __builtin_memcpy(bytes + 4 * (index * kRows + slot), block.aux + 4 * index, 4);
      }
    }
    bytes += 4 * kAuxBytes<Block> * kRows;
    for (int64_t index = 0; index < kScales<Block>; ++index) {
      __builtin_memcpy(bytes + sizeof(Scale) * (index * kRows + slot), &block.scales[index],
                       sizeof(Scale));
    }
  }

  uint32_t extras[(4 * kAuxBytes<Block> + sizeof(Block::scales)) * kRows / 4];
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
  LOCKSTEP_INLINE uint32_t scale_bits(int index) const { return stored_scale(index).bits; }
  LOCKSTEP_INLINE float scale(int index) const { return widen(stored_scale(index)); }
  LOCKSTEP_INLINE ScaleOf<Block> stored_scale(int index) const {
    return panel->scales(index)[Layout::slot(lane)];
  }

  const BlockPanel<Block, Layout>* panel;
  int lane;
  int group;  ///< Of that column.
};

/// Puts `count` rows in GGUF's layout into panels. The rows that fill the last one are not written.
template <typename Block, typename Layout>
void pack_as(int64_t width, const std::byte* rows, int64_t count, std::byte* destination) {
  static_assert(sizeof(BlockPanel<Block, Layout>) == Layout::kRows * sizeof(Block));
  const int64_t blocks = width / kBlockValues<Block>;
  auto* panels = reinterpret_cast<BlockPanel<Block, Layout>*>(destination);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t b = 0; b < blocks; ++b) {
      panels[row / Layout::kRows * blocks + b].put(static_cast<int>(row % Layout::kRows),
                                                   stored_block<Block>(rows, row * blocks + b));
    }
  }
}

/// The same for any quantised type. Q16 may have a layout of its own.
template <typename Layout, typename Q16Layout = Layout>
void pack_blocks(DType dtype, int64_t width, const std::byte* rows, int64_t count,
                 std::byte* destination) {
  if (dtype == DType::kQ16) {
    pack_as<BlockQ16, Q16Layout>(width, rows, count, destination);
  }
  with_block_type(dtype, [&]<typename Block>(Tag<Block>) {
    pack_as<Block, Layout>(width, rows, count, destination);
  });
}

}  // namespace lockstep
