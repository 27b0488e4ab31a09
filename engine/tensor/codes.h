// Where files keep the fields of a block that has a codebook.
#pragma once

#include <array>
#include <cstddef>

#include "engine/tensor/blocks.h"

namespace lockstep {

/// The fields of one block, as many of each as its format has.
struct BlockCodes {
  Half scale{};
  std::array<uint16_t, 64> indices{};
  std::array<uint8_t, 32> signs{};  ///< For each eight weights, or in IQ1_S for each group.
  std::array<uint8_t, 16> multiples{};
};

Half read_scale(DType dtype, const std::byte* stored);
BlockCodes read_codes(DType dtype, const std::byte* stored);
void write_codes(DType dtype, const BlockCodes& codes, std::byte* stored);

/// Fills `block`, a struct of codebook_blocks.h, from the bytes that a file has.
void arrange_codes(DType dtype, const std::byte* stored, void* block);

/// Block `index` of some rows in GGUF's layout, of any format.
template <typename Block>
decltype(auto) stored_block(const std::byte* rows, int64_t index) {
  if constexpr (kHasCodebook<Block>) {
    Block block;
    arrange_codes(Block::kType, rows + index * sizeof(Block), &block);
    return block;
  } else {
    return reinterpret_cast<const Block*>(rows)[index];
  }
}

}  // namespace lockstep
