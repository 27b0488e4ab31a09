#include "engine/tensor/codes.h"

#include <cstring>

#include "engine/tensor/groups.h"

namespace lockstep {
namespace {

/// The positions of a block's fields of one kind, in bits: runs of `run` fields `step` apart, each
/// run `stride` after the last.
struct Fields {
  constexpr int at(int index) const { return first + index / run * stride + index % run * step; }

  int first = 0;
  int step = 0;
  int run = 64;
  int stride = 0;
};

struct FileLayout {
  Fields low_indices;  ///< A byte each.
  Fields high_indices;
  Fields signs;
  Fields multiples;
  Fields scale = {0, 4};  ///< Four bits at a time.
};

constexpr int byte(int index) {
  return 8 * index;
}

constexpr FileLayout layout_of(DType dtype) {
  switch (dtype) {
    case DType::kIq1S:
      return {{byte(2), 8}, {byte(34), 3, 4, 16}, {byte(34) + 15, 16}, {byte(34) + 12, 16}};
    case DType::kIq1M:
      return {{0, 8}, {byte(32), 4}, {byte(32) + 3, 4}, {byte(48), 3, 4, 16}, {byte(48) + 12, 16}};
    case DType::kIq2Xxs:
      return {{byte(2), 8, 4, 64}, {}, {byte(6), 7, 4, 64}, {byte(6) + 28, 64}};
    case DType::kIq2Xs:
      return {{byte(2), 16}, {byte(3), 16}, {byte(3) + 1, 16}, {byte(66), 4}};
    case DType::kIq2S:
      return {{byte(2), 8}, {byte(66), 2}, {byte(34), 8}, {byte(74), 4}};
    case DType::kIq3Xxs:
      return {{byte(2), 8}, {}, {byte(66), 7, 4, 32}, {byte(66) + 28, 32}};
    default:  // IQ3_S.
      return {{byte(2), 8}, {byte(66), 1}, {byte(74), 8}, {byte(106), 4}};
  }
}

/// Of at most eight bits.
LOCKSTEP_INLINE uint32_t get_field(const std::byte* bytes, int position, int bits) {
  auto two = std::to_integer<uint32_t>(bytes[position / 8]);
  if (position % 8 + bits > 8) {
    two |= std::to_integer<uint32_t>(bytes[position / 8 + 1]) << 8U;
  }
  return bit_field(two, position % 8, bits);
}

/// Into bits that are still zeros.
LOCKSTEP_INLINE void put_field(std::byte* bytes, int position, int bits, uint32_t value) {
  const uint32_t two = bit_field(value, 0, bits) << position % 8;
  bytes[position / 8] |= static_cast<std::byte>(two);
  if (position % 8 + bits > 8) {
    bytes[position / 8 + 1] |= static_cast<std::byte>(two >> 8U);
  }
}

/// Calls `visit(code, shift, position, bits)` for each field: those bits of the file are the bits
/// of `code` from `shift` up. Unrolled, the loops leave only constants.
template <typename Block, typename Codes, typename Visit>
LOCKSTEP_INLINE void for_each_field(Codes& codes, const Visit& visit) {
  constexpr FileLayout kLayout = layout_of(Block::kType);
  constexpr int kHighBits = Block::Codebook::kIndexBits - 8;
  constexpr int kSignFields = Block::kSigns == Signs::kPerGroup ? 8 : 32;
  constexpr int kRuns = Block::kGroups * kGroupParts<Block>;
  for (int i = 0; i < 4; ++i) {
    visit(codes.scale.bits, 4 * i, kLayout.scale.at(i), 4);
  }
#pragma GCC unroll 64
  for (int i = 0; i < Block::kCodewords; ++i) {
    visit(codes.indices[i], 0, kLayout.low_indices.at(i), 8);
    visit(codes.indices[i], 8, kLayout.high_indices.at(i), kHighBits);
  }
#pragma GCC unroll 32
  for (int i = 0; i < kSignFields; ++i) {
    visit(codes.signs[i], 0, kLayout.signs.at(i), 8 * Block::kSignBits / kSignFields);
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRuns; ++i) {
    visit(codes.multiples[i], 0, kLayout.multiples.at(i), Block::kMultipleBits);
  }
}

/// The signs of a group that the format stores, in the order of sign_bit().
template <typename Block>
uint32_t arranged_signs(const BlockCodes& codes, int group) {
  if constexpr (Block::kSigns == Signs::kPerGroup) {
    return codes.signs[group];
  }
  // The product has four copies of the bits, 7 apart, so bit b of the four lands on 8 b.
  const auto spread = [](uint32_t four) { return four * 0x00204081U & 0x01010101U; };
  uint32_t word = 0;
  for (int quad = 0; quad < 8; ++quad) {
    const uint32_t eight = codes.signs[4 * group + quad / 2];
    word |= spread(bit_field(eight, quad % 2 * 4, 4)) << sign_bit(quad, 0);
  }
  return word;
}

template <typename Block>
Block arranged(const BlockCodes& codes) {
  Block block{};
  block.scales[0] = codes.scale;
  std::array<uint32_t, sizeof(block.aux) / 4> words{};
  const auto put = [&](int position, uint32_t bits) {
    words[position / 32] |= bits << position % 32;
  };
#pragma GCC unroll 32
  for (int pair = 0; pair < Block::kCodewords / 2; ++pair) {
    const int first = 2 * pair;
    const uint32_t both = codes.indices[first] | uint32_t{codes.indices[first + 1]} << 16U;
    put(Block::index_at(pair), both & 0x00FF00FFU);
    for (int bit = 8; bit < Block::Codebook::kIndexBits; ++bit) {
      put(Block::index_bit_at(pair, bit), both >> bit & 0x00010001U);
    }
  }
  for (int group = 0; group < Block::kGroups; ++group) {
    put(Block::signs_at(group), arranged_signs<Block>(codes, group));
    for (int half = 0; half < kGroupParts<Block>; ++half) {
      const uint32_t multiple = codes.multiples[group * kGroupParts<Block> + half];
      put(Block::multiple_at(group, half), bit_field(multiple, 0, Block::kMultipleBitsInAux));
      if constexpr (Block::kMultipleBitsInAux < Block::kMultipleBits) {
        block.scales[1].bits |= multiple >> Block::kMultipleBitsInAux << (8 * half + group);
      }
    }
  }
  std::memcpy(block.aux, words.data(), sizeof(block.aux));
  return block;
}

}  // namespace

Half read_scale(DType dtype, const std::byte* stored) {
  const Fields fields = layout_of(dtype).scale;
  Half scale{};
  for (int i = 0; i < 4; ++i) {
    scale.bits |= get_field(stored, fields.at(i), 4) << 4 * i;
  }
  return scale;
}

BlockCodes read_codes(DType dtype, const std::byte* stored) {
  BlockCodes codes;
  const auto read = [&]<typename Block>(Tag<Block>) {
    for_each_field<Block>(codes, [&](auto& code, int shift, int position, int bits) {
      code |= get_field(stored, position, bits) << shift;
    });
  };
  with_block_type(dtype, read, CodebookBlocks{});
  return codes;
}

void write_codes(DType dtype, const BlockCodes& codes, std::byte* stored) {
  const auto write = [&]<typename Block>(Tag<Block>) {
    std::memset(stored, 0, sizeof(Block));
    for_each_field<Block>(codes, [&](uint32_t code, int shift, int position, int bits) {
      put_field(stored, position, bits, code >> shift);
    });
  };
  with_block_type(dtype, write, CodebookBlocks{});
}

void arrange_codes(DType dtype, const std::byte* stored, void* block) {
  const auto arrange = [&]<typename Block>(Tag<Block>) {
    *static_cast<Block*>(block) = arranged<Block>(read_codes(dtype, stored));
  };
  with_block_type(dtype, arrange, CodebookBlocks{});
}

}  // namespace lockstep
