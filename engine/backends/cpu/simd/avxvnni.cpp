// Quantised matmuls with AVX-VNNI, for processors that have it without AVX-512: Intel's desktop
// and laptop ones since Alder Lake.
#include "engine/backends/cpu/simd/avx2.h"
#include "engine/backends/cpu/simd/quantised_matmul.h"

namespace lockstep::cpu {
namespace {

struct AvxVnni : Avx2 {
  /// Of one part of a group. VNNI wants one side unsigned, as levels are.
  template <typename Block, typename Group, int Tokens>
  static LOCKSTEP_INLINE void dots(const Group& group, int part, const ActivationBlock<Block>* x,
                                   int64_t stride, Vec (&result)[Tokens]) {
    constexpr int kSteps = kBlockSize / kQuad / kGroupParts<Block>;
    __m256i sums[Tokens][2] = {};
    if constexpr (Block::kOffsets == 0) {
#pragma GCC unroll 4
      for (int t = 0; t < Tokens; ++t) {
        sums[t][0] = sums[t][1] = _mm256_set1_epi32(x[t * stride].sums[part]);
      }
    }
#pragma GCC unroll 8
    for (int done = 0; done < kSteps; ++done) {
      const int step = part * kSteps + done;
      const Lanes levels = group.levels(step);
#pragma GCC unroll 4
      for (int t = 0; t < Tokens; ++t) {
        const __m256i quad = quad_in_each_lane(x[t * stride].quants + step * kQuad);
        sums[t][0] = _mm256_dpbusd_avx_epi32(sums[t][0], side(levels, 0), quad);
        sums[t][1] = _mm256_dpbusd_avx_epi32(sums[t][1], side(levels, 1), quad);
      }
    }
#pragma GCC unroll 4
    for (int t = 0; t < Tokens; ++t) {
      result[t] = to_floats(lanes_of(sums[t][0], sums[t][1]));
    }
  }
};

template <typename... Blocks>
constexpr MatmulRoutines make_table(BlockList<Blocks...> /*formats*/) noexcept {
  MatmulRoutines table{.quantised_tile = AvxVnni::kTileTokens};
  ((table.multiply[static_cast<int>(Blocks::kType)] =
        QuantisedMatmulRoutines<AvxVnni, Blocks>::table().multiply),
   ...);
  return table;
}

}  // namespace

constinit const MatmulRoutines kAvxVnniRoutines = make_table(AllBlocks{});

}  // namespace lockstep::cpu
