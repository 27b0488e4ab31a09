// Looking up the codewords of a panel's block, a lane for each row.
#pragma once

#include "engine/backends/cpu/panels.h"

namespace lockstep::cpu {

/// A SpreadCodebook in 16 bits a codeword: bytes 2 and 3 move into what bytes 0 and 1 leave free.
template <typename Book>
struct alignas(64) CompactCodebook {
  constexpr CompactCodebook() noexcept {
    const SpreadCodebook<Book> spread;
    for (int index = 0; index < Book::kSize; ++index) {
      halves[index] = static_cast<uint16_t>(spread.words[index] >> 1U | spread.words[index] >> 13U);
    }
  }

  uint16_t halves[Book::kSize] = {};
};

template <typename Book>
static constexpr CompactCodebook<Book> kCompactCodebook{};

/// Finds codewords as a SpreadCodebook has them, though other bits than their digits' may be set.
/// This one permutes the codebook in registers.
template <typename S, typename Block>
class PermutedCodewords {
 public:
  template <typename Reader>
  LOCKSTEP_INLINE explicit PermutedCodewords(const Reader& /*block*/) {}

  template <typename Reader>
  LOCKSTEP_INLINE void find(const Reader& block, int group, typename S::Lanes* found) const {
    using Book = typename Block::Codebook;
#pragma GCC unroll 4
    for (int pair = 0; pair < Block::kGroupPairs; ++pair) {
      const auto both = S::template permute_halves<Book::kSize>(
          kCompactCodebook<Book>.halves, Block::indices(block, group * Block::kGroupPairs + pair));
      const auto first = both & 0xFFFFU;
      const auto second = both >> 16;
      *found++ = (first << 1) | (first << 13);
      *found++ = (second << 1) | (second << 13);
    }
  }
};

/// This one loads each lane's codeword from memory. All of a block's indices are stored first, so
/// that the loads need not wait for them.
template <typename S, typename Block>
class GatheredCodewords {
 public:
  template <typename Reader>
  LOCKSTEP_INLINE explicit GatheredCodewords(const Reader& block) {
#pragma GCC unroll 32
    for (int pair = 0; pair < Block::kCodewords / 2; ++pair) {
      S::store_words(reinterpret_cast<uint32_t*>(indices_[pair]), Block::indices(block, pair));
    }
    asm("" : "+m"(indices_));  // Or the compiler extracts the lanes, which is slower than loads.
  }

  template <typename Reader>
  LOCKSTEP_INLINE void find(const Reader& /*block*/, int group, typename S::Lanes* found) const {
#pragma GCC unroll 8
    for (int i = 0; i < 2 * Block::kGroupPairs; ++i) {
      found[i] = S::gather(kSpreadCodebook<typename Block::Codebook>.words,
                           &indices_[group * Block::kGroupPairs + i / 2][i % 2]);
    }
  }

 private:
  alignas(64) uint16_t indices_[Block::kCodewords / 2][2 * kLanes];
};

template <typename S, typename Block>
using Codewords = std::conditional_t<Block::Codebook::kSize <= S::kMostPermutedHalves,
                                     PermutedCodewords<S, Block>, GatheredCodewords<S, Block>>;

}  // namespace lockstep::cpu
