// Products with quantised weights. S does the integer part of a block, in any order that it likes.
#pragma once

#include "engine/backends/cpu/routines.h"
#include "engine/math/quantise.h"
#include "engine/ops/orders.h"

namespace lockstep::cpu {

template <typename S>
struct QuantisedProductRoutines {
  using Vec = typename S::Vec;
  static constexpr int64_t kChunkBlocks = kChunk / kBlockSize;

  static void quantise(const float* x, ActivationBlock* y, int64_t blocks) {
    for (int64_t b = 0; b < blocks; ++b) {
      const Vec low = S::load(x + b * kBlockSize);
      const Vec high = S::load(x + b * kBlockSize + kLanes);
      const float scale = math::activation_scale(S::largest_magnitude_bits(low, high));
      y[b].scale = scale;
      y[b].sum = scale > 0 ? S::store_quants(y[b].quants, math::activation_level(low, Vec(scale)),
                                             math::activation_level(high, Vec(scale)))
                           : S::store_quants(y[b].quants, Vec(0.0F), Vec(0.0F));
    }
  }

  /// With few tokens the weights come from memory, faster than the hardware alone would ask.
  template <typename Block>
  static LOCKSTEP_INLINE void prefetch_after(const Panel<Block>& panel) {
    constexpr size_t kDistance = 2048;
    for (size_t offset = 0; offset < sizeof(panel); offset += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(&panel) + kDistance + offset);
    }
  }

  /// One panel times `Tokens` tokens.
  template <typename Block, int Tokens>
  static void tile(const Product& product, int64_t panel_index, int64_t token) {
    const auto* panels = reinterpret_cast<const Panel<Block>*>(product.weights +
                                                               panel_index * product.weight_stride);
    const auto* x = reinterpret_cast<const ActivationBlock*>(product.x + token * product.x_stride);
    const int64_t blocks = product.width / kBlockSize;
    Vec totals[Tokens];
    for (Vec& total : totals) {
      total = Vec(0.0F);
    }
    for (int64_t first = 0; first < blocks; first += kChunkBlocks) {
      Vec sums[Tokens];
      for (Vec& sum : sums) {
        sum = Vec(0.0F);
      }
      for (int64_t b = first; b < smaller(blocks, first + kChunkBlocks); ++b) {
        if (token == 0) {
          prefetch_after(panels[b]);
        }
        Vec dots[Tokens];
        S::dots(panels[b], x + b, blocks, dots);
        const Vec weight_scales = S::load(panels[b].scales);
#pragma GCC unroll 8
        for (int t = 0; t < Tokens; ++t) {
          sums[t] = fused(dots[t], weight_scales * Vec(x[t * blocks + b].scale), sums[t]);
        }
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

  template <typename Block, int Tokens = S::kTileTokens>
  static void strip(const Product& product, int64_t panel_index, int64_t token = 0) {
    for (; token + Tokens <= product.tokens; token += Tokens) {
      tile<Block, Tokens>(product, panel_index, token);
    }
    if constexpr (Tokens > 1) {
      strip<Block, Tokens / 2>(product, panel_index, token);
    }
  }

  template <typename Block>
  static void multiply(const Product& product) {
    for (int64_t panel_index = 0; panel_index * kLanes < product.rows; ++panel_index) {
      strip<Block>(product, panel_index);
    }
  }

  template <typename Block>
  static void unpack(const std::byte* source, int64_t width, float* rows) {
    const auto* panels = reinterpret_cast<const Panel<Block>*>(source);
    for (int64_t b = 0; b < width / kBlockSize; ++b) {
      prefetch_after(panels[b]);
      alignas(64) float scales[kLanes];
      S::store(scales, S::load(panels[b].scales));
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        float* row = rows + lane * width + b * kBlockSize;
        S::store(row, Vec(scales[lane]) * S::integers(panels[b], lane, 0));
        S::store(row + kLanes, Vec(scales[lane]) * S::integers(panels[b], lane, 1));
      }
    }
  }
};

}  // namespace lockstep::cpu
