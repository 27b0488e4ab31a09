// Looking up codewords for the 16 rows of a panel.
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

/// The codewords of a pair of indices in each lane, as a SpreadCodebook has them. Other bits than
/// their digits' may be set.
template <typename S, typename Book>
LOCKSTEP_INLINE void find_codewords(typename S::Lanes indices, typename S::Lanes (&found)[2]) {
  if constexpr (Book::kSize <= S::kMostPermutedHalves) {
    const auto both =
        S::template permute_halves<Book::kSize>(kCompactCodebook<Book>.halves, indices);
    const auto first = both & 0xFFFFU;
    const auto second = both >> 16;
    found[0] = (first << 1) | (first << 13);
    found[1] = (second << 1) | (second << 13);
  } else {
    alignas(64) uint16_t stored[2 * kLanes];
    S::store_words(reinterpret_cast<uint32_t*>(stored), indices);
    asm("" : "+m"(stored));  // Or the compiler extracts the lanes, which is slower than loads.
    found[0] = S::gather(kSpreadCodebook<Book>.words, stored);
    found[1] = S::gather(kSpreadCodebook<Book>.words, stored + 1);
  }
}

}  // namespace lockstep::cpu
