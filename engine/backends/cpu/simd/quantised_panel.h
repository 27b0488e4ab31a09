// Reading a panel of quantised weights, a lane for each row.
#pragma once

#include "engine/backends/cpu/routines.h"
#include "engine/backends/cpu/simd/codewords.h"
#include "engine/ops/orders.h"

/// GCC drops the call of a function that does nothing but prefetch, unless it is inlined first.
#define LOCKSTEP_INLINE_LAMBDA __attribute__((always_inline))

namespace lockstep::cpu {

inline constexpr int kChunkGroups = kChunk / kBlockSize;
inline constexpr int kGroupQuads = kBlockSize / kQuad;

/// The 16 rows of a panel, a lane each.
template <typename S, typename Block>
struct LaneReader {
  using Word = typename S::Lanes;
  using Float = typename S::Vec;

  LOCKSTEP_INLINE Word quants(int piece, int word) const {
    return S::load_words(panel.quants[4 * piece + word][0]);
  }
  LOCKSTEP_INLINE Word aux_word(int index) const { return S::load_words(panel.aux(index)); }
  LOCKSTEP_INLINE Float scale(int index) const {
    if constexpr (std::is_same_v<ScaleOf<Block>, Exponent>) {
      return Exponent::widen<Float>(scale_bits(index));
    } else {
      return S::load(panel.scales(index));
    }
  }
  LOCKSTEP_INLINE Word scale_bits(int index) const { return S::load_bits(panel.scales(index)); }
  static LOCKSTEP_INLINE Float real(Word integers) { return S::to_floats(integers); }
  template <typename Table>
  static LOCKSTEP_INLINE Word table_lookup(Word indices) {
    return S::template table_lookup<Table>(indices);
  }

  const Panel<Block>& panel;
};

/// One group of a panel, where it lies.
template <typename S, typename Block>
struct PackedGroup {
  LOCKSTEP_INLINE typename S::Lanes levels(int quad) const {
    return group_levels<Block>(block, group, quad / 4, quad % 4);
  }
  LOCKSTEP_INLINE GroupFactors<typename S::Vec> factors() const {
    return Block::factors(block, group);
  }

  LaneReader<S, Block> block;
  int group;
};

/// A group of a format with a codebook. Its levels are those of group_levels(), but each codeword
/// is looked up once.
template <typename S, typename Block>
struct CodebookGroup : PackedGroup<S, Block> {
  LOCKSTEP_INLINE CodebookGroup(const PackedGroup<S, Block>& packed, const Codewords<S, Block>& all)
      : PackedGroup<S, Block>(packed), signs(Block::signs(packed.block, packed.group)) {
    all.find(packed.block, packed.group, codewords);
  }

  LOCKSTEP_INLINE typename S::Lanes levels(int quad) const {
    const auto codeword = codewords[quad * kQuad / Block::Codebook::kLength];
    return S::template table_lookup<ByteTable<Block>>(table_places<Block>(codeword, signs, quad));
  }

  typename S::Lanes signs;
  typename S::Lanes codewords[2 * Block::kGroupPairs];
};

struct Unchanged {
  template <typename T>
  LOCKSTEP_INLINE T operator()(T value) const {
    return value;
  }
};

/// A group with a byte for each level, which pays when many tokens follow.
template <typename S, typename Block>
struct alignas(64) StagedGroup {
  /// `change` is applied to the levels.
  template <typename Group, typename Change = Unchanged>
  LOCKSTEP_INLINE void fill(const Group& packed, const Change& change = {}) {
#pragma GCC unroll 8
    for (int quad = 0; quad < kGroupQuads; ++quad) {
      S::store_words(quads[quad], change(packed.levels(quad)));
    }
    const GroupFactors<typename S::Vec> found = packed.factors();
    S::store(lanes.scale, found.scale);
    for (int part = 0; part < Block::kOffsets; ++part) {
      S::store(lanes.offsets[part], found.offsets[part]);
    }
    if constexpr (Block::kHalved) {
      S::store(lanes.multipliers[0], found.multipliers[0]);
      S::store(lanes.multipliers[1], found.multipliers[1]);
    }
  }

  LOCKSTEP_INLINE typename S::Lanes levels(int quad) const {
    return S::load_words(quads[quad]);
  }

  LOCKSTEP_INLINE GroupFactors<typename S::Vec> factors() const {
    return read([](const float* each) LOCKSTEP_INLINE_LAMBDA { return S::load(each); });
  }

  /// Those of one row, in every lane.
  LOCKSTEP_INLINE GroupFactors<typename S::Vec> factors_of(int64_t row) const {
    return read([row](const float* each)
                    LOCKSTEP_INLINE_LAMBDA { return typename S::Vec(each[row]); });
  }

  uint32_t quads[kGroupQuads][kLanes];
  GroupFactors<float[kLanes]> lanes;  ///< Only those that the format has.

 private:
  template <typename Load>
  LOCKSTEP_INLINE GroupFactors<typename S::Vec> read(const Load& load) const {
    const typename S::Vec none(0.0F);
    return {load(lanes.scale),
            {Block::kOffsets > 0 ? load(lanes.offsets[0]) : none,
             Block::kOffsets > 1 ? load(lanes.offsets[1]) : none},
            {Block::kHalved ? load(lanes.multipliers[0]) : none,
             Block::kHalved ? load(lanes.multipliers[1]) : none}};
  }
};

/// Up to a chunk of one panel.
template <typename S, typename Block>
class PanelChunk {
 public:
  LOCKSTEP_INLINE PanelChunk(const std::byte* panel, int64_t width, int64_t first_group)
      : start_(panel + first_group * kGroupBytes),
        groups_(static_cast<int>(min64(kChunkGroups, width / kBlockSize - first_group))) {}

  LOCKSTEP_INLINE int groups() const {
    return Block::kGroups == kChunkGroups ? kChunkGroups : groups_;
  }

  LOCKSTEP_INLINE PackedGroup<S, Block> operator[](unsigned group) const {
    return {{reinterpret_cast<const Panel<Block>*>(start_)[group / Block::kGroups]},
            static_cast<int>(group % Block::kGroups)};
  }

  /// Prefetches what lies some way past a group, sooner than the hardware alone would.
  /// Callers spread this over their work, since a core has room for few requests.
  LOCKSTEP_INLINE void prefetch_past(int group) const {
    // A block's groups do not lie in the order in which they are read.
    constexpr int64_t kToFirstLevel = S::kPrefetchBytes + (Block::kGroups - 1) * kGroupBytes;
    constexpr int64_t kToSecondLevel = kToFirstLevel + 6144;
    asm volatile("" ::: "memory");  // Or GCC gathers the requests of unrolled groups in one burst.
    for (int64_t offset = 0; offset < kGroupBytes; offset += 64) {
      const std::byte* line = start_ + group * kGroupBytes + offset;
      __builtin_prefetch(line + kToFirstLevel);
      if constexpr (S::kPrefetchesTwice) {
        __builtin_prefetch(line + kToSecondLevel, 0, 2);
      }
    }
  }

  /// The same for one of `shares` runs of groups. Looking up codewords takes long enough that
  /// stage() does the prefetching.
  LOCKSTEP_INLINE void prefetch_share(int share, int shares) const {
    if constexpr (kHasCodebook<Block>) {
      return;
    }
    for (int group = groups() * share / shares; group < groups() * (share + 1) / shares; ++group) {
      prefetch_past(group);
    }
  }

  template <typename Change = Unchanged>
  LOCKSTEP_INLINE void stage(StagedGroup<S, Block>* staged, const Change& change = {}) const {
    const int count = groups();
    if constexpr (kHasCodebook<Block>) {
      const Codewords<S, Block> codewords((*this)[0].block);
#pragma GCC unroll 1  // Unrolled, it is up to twice as slow.
      for (int group = 0; group < count; ++group) {
        prefetch_past(group);
        staged[group].fill(CodebookGroup<S, Block>((*this)[group], codewords), change);
      }
    } else {
#pragma GCC unroll 8
      for (int group = 0; group < count; ++group) {
        staged[group].fill((*this)[group], change);
      }
    }
  }

 private:
  static constexpr int64_t kGroupBytes = sizeof(Panel<Block>) / Block::kGroups;

  const std::byte* start_;
  int groups_;
};

}  // namespace lockstep::cpu
