// Matmuls with quantised weights. S does the integer part of a block, in any order that it likes.
#pragma once

#include "engine/backends/cpu/simd/quantised_panel.h"
#include "engine/backends/group_step.h"
#include "engine/math/quantise.h"

namespace lockstep::cpu {

/// One token's step, given its dot products with a group.
template <typename Block, typename Vec>
LOCKSTEP_INLINE Vec add_dots(Vec sum, const GroupFactors<Vec>& factors,
                             const ActivationBlock<Block>& x, Vec first, Vec last) {
  GroupOperand<Vec> operand{.dots = {first, last}, .scale = Vec(x.scale)};
  if constexpr (Block::kOffsets > 0) {
    for (int part = 0; part < Block::kOffsets; ++part) {
      operand.sums[part] = Vec(x.sums[part]);
    }
  }
  return add_group<Block>(sum, factors, operand);
}

/// Writes some tokens' totals for one panel.
template <typename S>
LOCKSTEP_INLINE void store_totals(const MatmulArgs& args, int64_t panel, int64_t first_token,
                                  const typename S::Vec* totals, int64_t tokens) {
  const int64_t rows = args.rows - panel * kLanes;
  for (int64_t token = 0; token < tokens; ++token) {
    float* y = args.y + (first_token + token) * args.y_stride + panel * kLanes;
    if (rows >= kLanes) {
      S::store(y, totals[token]);
    } else {
      S::store_first(y, totals[token], rows);
    }
  }
}

template <typename S, typename Block>
class QuantisedMatmulRoutines {
 public:
  static constexpr WeightRoutines table() noexcept {
    return {multiply, unpack, quantise, activation_bytes};
  }

 private:
  using Vec = typename S::Vec;
  using Activations = ActivationBlock<Block>;
  using Chunk = PanelChunk<S, Block>;
  using Staged = StagedGroup<S, Block>;
  static constexpr int kParts = kGroupParts<Block>;

  static int64_t activation_bytes(int64_t width) {
    return width / kBlockSize * int64_t{sizeof(Activations)};
  }

  static void quantise(const float* x, std::byte* blocks, int64_t width) {
    for (int64_t b = 0; b < width / kBlockSize; ++b) {
      Activations& y = reinterpret_cast<Activations*>(blocks)[b];
      Vec halves[2] = {S::load(x + b * kBlockSize), S::load(x + b * kBlockSize + kLanes)};
      y.scale = math::activation_scale(S::largest_magnitude_bits(halves[0], halves[1]));
      for (Vec& half : halves) {
        half = y.scale > 0 ? math::activation_level(half, Vec(y.scale)) : Vec(0.0F);
      }
      S::store_quants(y.quants, halves[0], halves[1]);
      for (int part = 0; part < kParts; ++part) {
        const float sum = S::fold_sum(kParts == 2 ? halves[part] : halves[0] + halves[1]);
        if constexpr (Block::kOffsets > 0) {
          y.sums[part] = y.scale * sum;
        } else {
          y.sums[part] = -kZeroLevel<Block> * static_cast<int32_t>(sum);
        }
      }
    }
  }

  template <typename Group, int Tokens>
  static LOCKSTEP_INLINE void add_groups(const Group& group, const Activations* x, int64_t stride,
                                         Vec (&sums)[Tokens]) {
    Vec dots[kParts][Tokens];
#pragma GCC unroll 2
    for (int part = 0; part < kParts; ++part) {
      S::template dots<Block>(group, part, x, stride, dots[part]);
    }
    const GroupFactors<Vec> factors = group.factors();
#pragma GCC unroll 8
    for (int t = 0; t < Tokens; ++t) {
      sums[t] = add_dots(sums[t], factors, x[t * stride], dots[0][t], dots[kParts - 1][t]);
    }
  }

  /// A chunk times `Tokens` tokens, which lie `stride` blocks apart. `fetch(group)` comes before
  /// each step.
  template <int Tokens, typename Groups, typename Fetch>
  static LOCKSTEP_INLINE void add_chunk(const Groups& groups, int count, const Activations* x,
                                        int64_t stride, Vec* totals, const Fetch& fetch) {
    Vec sums[Tokens];
    for (Vec& sum : sums) {
      sum = Vec(0.0F);
    }
    const auto step = [&](int group) LOCKSTEP_INLINE_LAMBDA {
      fetch(group);
      add_groups(groups[group], x + group, stride, sums);
    };
    // Where a block has eight groups, their shifts are constants only once unrolled.
    if constexpr (Tokens == 1 && std::is_same_v<Groups, Chunk> && Block::kGroups > 1) {
#pragma GCC unroll 8
      for (int group = 0; group < kChunkGroups; ++group) {
        step(group);
      }
    } else {
#pragma GCC unroll 1
      for (int group = 0; group < count; ++group) {
        step(group);
      }
    }
    for (int t = 0; t < Tokens; ++t) {
      totals[t] = totals[t] + sums[t];
    }
  }

  /// One tile of the tokens from `token` on, which takes the weights as they come from memory.
  template <int Tokens = S::kTileTokens>
  static void multiply_packed(const MatmulArgs& args, int64_t panel, int64_t token) {
    if constexpr (Tokens > 1) {
      if (token + Tokens > args.tokens) {
        multiply_packed<Tokens - 1>(args, panel, token);
        return;
      }
    }
    const int64_t groups = args.width / kBlockSize;
    const auto* x = reinterpret_cast<const Activations*>(args.x) + token * groups;
    Vec totals[Tokens];
    for (Vec& total : totals) {
      total = Vec(0.0F);
    }
    for (int64_t first = 0; first < groups; first += kChunkGroups) {
      const Chunk chunk(args.weights + panel * args.weight_stride, args.width, first);
      add_chunk<Tokens>(chunk, chunk.groups(), x + first, groups, totals,
                        [&](int group) LOCKSTEP_INLINE_LAMBDA { chunk.prefetch_past(group); });
    }
    store_totals<S>(args, panel, token, totals, Tokens);
  }

  /// The tokens from `token` on, in the widest tiles.
  template <int Tokens = S::kTileTokens>
  static void add_staged(const MatmulArgs& args, const Chunk& chunk, const Staged* staged,
                         const Activations* x, Vec* totals, int64_t token = 0) {
    const int64_t stride = args.width / kBlockSize;
    const auto tiles = static_cast<int>(args.tokens / Tokens);
    for (; token + Tokens <= args.tokens; token += Tokens) {
      if constexpr (Tokens == S::kTileTokens) {
        chunk.prefetch_share(static_cast<int>(token / Tokens), tiles);
      }
      add_chunk<Tokens>(staged, chunk.groups(), x + token * stride, stride, totals + token,
                        [](int /*group*/) {});
    }
    if constexpr (Tokens > 1) {
      add_staged<Tokens / 2>(args, chunk, staged, x, totals, token);
    }
  }

  static void multiply_staged(const MatmulArgs& args, int64_t panel) {
    Vec totals[MatmulArgs::kMaxTokens];
    __builtin_memset(totals, 0, args.tokens * sizeof(Vec));
    Staged staged[kChunkGroups];
    for (int64_t first = 0; first < args.width / kBlockSize; first += kChunkGroups) {
      const Chunk chunk(args.weights + panel * args.weight_stride, args.width, first);
      chunk.stage(staged);
      add_staged(args, chunk, staged, reinterpret_cast<const Activations*>(args.x) + first, totals);
    }
    store_totals<S>(args, panel, 0, totals, args.tokens);
  }

  static void multiply(const MatmulArgs& args) {
    static_assert(
        S::kMostUnstagedKTokens == S::kTileTokens || S::kMostUnstagedKTokens == 2 * S::kTileTokens,
        "the kernels declare no other edges to the harness");
    const bool staging_pays =
        args.tokens > (Block::kGroups > 1 ? S::kMostUnstagedKTokens : 2 * S::kTileTokens);
    for (int64_t panel = 0; panel * kLanes < args.rows; ++panel) {
      if (staging_pays || kHasCodebook<Block>) {
        multiply_staged(args, panel);
      } else if constexpr (!kHasCodebook<Block>) {
        for (int64_t token = 0; token < args.tokens; token += S::kTileTokens) {
          if (token + 1 == args.tokens) {
            multiply_packed<1>(args, panel, token);  // Decoding is spared the way down to it.
          } else {
            multiply_packed(args, panel, token);
          }
        }
      }
    }
  }

  /// Levels and factors are found for all rows at once, and then taken a row at a time.
  static void unpack(const std::byte* panel, int64_t width, float* rows) {
    for (int64_t first = 0; first < width / kBlockSize; first += kChunkGroups) {
      const Chunk chunk(panel, width, first);
      float* columns = rows + first * kBlockSize;
      if constexpr (kHasCodebook<Block>) {
        Staged staged[kChunkGroups];
        chunk.stage(staged);
        for (int group = 0; group < kChunkGroups; ++group) {
          unpack_group(staged[group], width, columns + group * kBlockSize);
        }
      } else {
        for (int group = 0; group < chunk.groups(); ++group) {
          chunk.prefetch_past(group);
          Staged staged;
          staged.fill(chunk[group]);
          unpack_group(staged, width, columns + group * kBlockSize);
        }
      }
    }
  }

  static LOCKSTEP_INLINE void unpack_group(const Staged& staged, int64_t width, float* rows) {
    constexpr int64_t kAhead = 2 * kBlockSize;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const GroupFactors<Vec> own = staged.factors_of(lane);
      float* row = rows + lane * width;
      // The processor does not foresee stores to 16 rows at once.
      __builtin_prefetch(row + kAhead, 1);
      __builtin_prefetch(row + kAhead + kLanes, 1);
      S::store(row, level_weight<Block>(own, 0, S::lane_bytes(staged.quads[0], lane)));
      S::store(row + kLanes, level_weight<Block>(own, 1, S::lane_bytes(staged.quads[4], lane)));
    }
  }
};

}  // namespace lockstep::cpu
