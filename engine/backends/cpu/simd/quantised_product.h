// Products with quantised weights. S does the integer part of a block, in any order that it likes.
#pragma once

#include "engine/backends/cpu/routines.h"
#include "engine/backends/group_step.h"
#include "engine/math/quantise.h"
#include "engine/ops/orders.h"

namespace lockstep::cpu {

/// The 16 rows of a panel, a lane each.
template <typename S, typename Block>
struct LaneReader {
  using Word = typename S::Lanes;
  using Float = typename S::Vec;

  LOCKSTEP_INLINE Word quants(int piece, int word) const {
    return S::load_words(panel.quants[4 * piece + word][0]);
  }
  LOCKSTEP_INLINE Word detail(int index) const { return S::load_words(panel.details(index)); }
  LOCKSTEP_INLINE Float scale(int index) const { return S::load(panel.scales(index)); }
  LOCKSTEP_INLINE Word scale_bits(int index) const { return S::load_bits(panel.scales(index)); }
  static LOCKSTEP_INLINE Float real(Word integers) { return S::to_floats(integers); }
  static LOCKSTEP_INLINE Word look_up(Word indices) { return S::look_up(indices); }

  const Panel<Block>& panel;
};

template <typename S, typename Block>
class QuantisedProductRoutines {
 public:
  static constexpr WeightRoutines table() noexcept {
    return {multiply, unpack, quantise, sizeof(Activations)};
  }

 private:
  using Vec = typename S::Vec;
  using Activations = ActivationBlock<Block>;
  using Reader = LaneReader<S, Block>;
  static constexpr int64_t kChunkGroups = kChunk / kBlockSize;
  static constexpr int kParts = kGroupParts<Block>;

  static void quantise(const float* x, std::byte* blocks, int64_t count) {
    for (int64_t b = 0; b < count; ++b) {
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

  /// With few tokens the weights come from memory, faster than the hardware alone would ask.
  static LOCKSTEP_INLINE void prefetch_after(const Panel<Block>* panels, int64_t group) {
    constexpr size_t kGroupBytes = sizeof(Panel<Block>) / Block::kGroups;
    constexpr size_t kDistance = 2048 + (Block::kGroups - 1) * kGroupBytes;
    for (size_t offset = 0; offset < kGroupBytes; offset += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(panels) + group * kGroupBytes + kDistance +
                         offset);
    }
  }

  template <int Tokens>
  static LOCKSTEP_INLINE void add_groups(const Reader& block, int group, const Activations* x,
                                         int64_t stride, Vec (&sums)[Tokens]) {
    Vec dots[kParts][Tokens];
#pragma GCC unroll 2
    for (int part = 0; part < kParts; ++part) {
      S::template dots<Block>(block, group, part, x, stride, dots[part]);
    }
    const GroupFactors<Vec> factors = Block::factors(block, group);
#pragma GCC unroll 8
    for (int t = 0; t < Tokens; ++t) {
      GroupOperand<Vec> operand{.scale = Vec(x[t * stride].scale)};
      for (int part = 0; part < kParts; ++part) {
        operand.dots[part] = dots[part][t];
        if constexpr (Block::kOffsets > 0) {
          operand.sums[part] = Vec(x[t * stride].sums[part]);
        }
      }
      sums[t] = add_group<Block>(sums[t], factors, operand);
    }
  }

  /// One panel times `Tokens` tokens.
  template <int Tokens>
  static void tile(const Product& product, int64_t panel_index, int64_t token) {
    const auto* panels = reinterpret_cast<const Panel<Block>*>(product.weights +
                                                               panel_index * product.weight_stride);
    const auto* x = reinterpret_cast<const Activations*>(product.x + token * product.x_stride);
    const int64_t groups = product.width / kBlockSize;
    Vec totals[Tokens];
    for (Vec& total : totals) {
      total = Vec(0.0F);
    }
    for (int64_t first = 0; first < groups; first += kChunkGroups) {
      Vec sums[Tokens];
      for (Vec& sum : sums) {
        sum = Vec(0.0F);
      }
      for (auto g = static_cast<uint64_t>(first);
           g < static_cast<uint64_t>(smaller(groups, first + kChunkGroups)); ++g) {
        if (token == 0) {
          prefetch_after(panels, static_cast<int64_t>(g));
        }
        add_groups({panels[g / Block::kGroups]}, static_cast<int>(g % Block::kGroups), x + g,
                   groups, sums);
      }
      for (int t = 0; t < Tokens; ++t) {
        totals[t] = totals[t] + sums[t];
      }
    }
    const int64_t rows = product.rows - panel_index * kLanes;
    for (int t = 0; t < Tokens; ++t) {
      float* y = product.y + (token + t) * product.y_stride + panel_index * kLanes;
      if (rows >= kLanes) {
        S::store(y, totals[t]);
      } else {
        S::store_first(y, totals[t], rows);
      }
    }
  }

  template <int Tokens = S::kTileTokens>
  static void strip(const Product& product, int64_t panel_index, int64_t token = 0) {
    for (; token + Tokens <= product.tokens; token += Tokens) {
      tile<Tokens>(product, panel_index, token);
    }
    if constexpr (Tokens > 1) {
      strip<Tokens / 2>(product, panel_index, token);
    }
  }

  static void multiply(const Product& product) {
    for (int64_t panel_index = 0; panel_index * kLanes < product.rows; ++panel_index) {
      strip(product, panel_index);
    }
  }

  /// Levels and factors are found for all rows at once, and then taken a row at a time.
  static void unpack(const std::byte* source, int64_t width, float* rows) {
    const auto* panels = reinterpret_cast<const Panel<Block>*>(source);
    for (int64_t g = 0; g < width / kBlockSize; ++g) {
      prefetch_after(panels, g);
      const Reader block{panels[g / Block::kGroups]};
      const auto group = static_cast<int>(g % Block::kGroups);
      const GroupFactors<Vec> factors = Block::factors(block, group);
      alignas(64) GroupFactors<float[kLanes]> lanes;
      S::store(lanes.scale, factors.scale);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        S::store(lanes.offsets[half], factors.offsets[half]);
        S::store(lanes.multipliers[half], factors.multipliers[half]);
      }
      alignas(64) typename S::Lanes levels[2][4];
#pragma GCC unroll 8
      for (int quad = 0; quad < 8; ++quad) {
        levels[quad / 4][quad % 4] = group_levels<Block>(block, group, quad / 4, quad % 4);
      }
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const GroupFactors<Vec> own{
            Vec(lanes.scale[lane]),
            {Vec(lanes.offsets[0][lane]), Vec(lanes.offsets[1][lane])},
            {Vec(lanes.multipliers[0][lane]), Vec(lanes.multipliers[1][lane])}};
        float* row = rows + lane * width + g * kBlockSize;
        S::store(row, level_weight<Block>(own, 0, S::lane_bytes(levels[0], lane)));
        S::store(row + kLanes, level_weight<Block>(own, 1, S::lane_bytes(levels[1], lane)));
      }
    }
  }
};

}  // namespace lockstep::cpu
