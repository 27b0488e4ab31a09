// Matmuls with Q16 weights. S does the integer part of a chunk, in any order that it likes.
#pragma once

#include "engine/backends/cpu/simd/quantised_matmul.h"

namespace lockstep::cpu {

/// Up to a chunk of one panel.
template <typename S>
struct SlicedChunk {
  LOCKSTEP_INLINE SlicedChunk(const MatmulArgs& args, int64_t panel, int64_t chunk)
      : blocks(reinterpret_cast<const Panel<BlockQ16>*>(args.weights + panel * args.weight_stride) +
               chunk * BlockQ16::kChunkBlocks),
        count(static_cast<int>(min64(kSlicedChunk, args.width - chunk * kSlicedChunk) /
                               BlockQ16::kValues)) {}

  LOCKSTEP_INLINE typename S::Vec scale() const {
    return BlockQ16::widen_scale<typename S::Vec>(S::load_bits(blocks->scales(0)));
  }

  /// Calls `step(high, low, first)` with the weights of each four columns from `first` on. It
  /// fetches the next chunk meanwhile.
  template <typename Step>
  LOCKSTEP_INLINE void for_each_quad(const Step& step) const {
    for (int block = 0; block < count; ++block) {
      const auto* next = reinterpret_cast<const std::byte*>(blocks + block + 2);
#pragma GCC unroll 2
      for (int quad = 0; quad < kSliceQuads; ++quad) {
        __builtin_prefetch(next + int64_t{quad} * 128);
        __builtin_prefetch(next + int64_t{quad} * 128 + 64);
        step(blocks[block].quants[quad][0], blocks[block].quants[kSliceQuads + quad][0],
             block * BlockQ16::kValues + quad * int{kQuad});
      }
    }
  }

  const Panel<BlockQ16>* blocks;
  int count;
};

template <typename S>
class SlicedMatmulRoutines {
 public:
  static constexpr WeightRoutines table() noexcept {
    return {multiply, unpack, quantise, activation_bytes, S::kSlicedTokens};
  }

 private:
  using Vec = typename S::Vec;
  using Slices = typename S::Slices;

  static int64_t activation_bytes(int64_t width) {
    return ceil_div(width, kSlicedChunk) * int64_t{sizeof(Slices)};
  }

  static void quantise(const float* x, std::byte* chunks, int64_t width) {
    auto* y = reinterpret_cast<Slices*>(chunks);
    for (; width > 0; width -= kSlicedChunk, x += kSlicedChunk, ++y) {
      const auto count = static_cast<int>(min64(kSlicedChunk, width));
      uint32_t largest = 0;
      for (int i = 0; i < count; i += 2 * kLanes) {
        const uint32_t own = S::largest_magnitude_bits(S::load(x + i), S::load(x + i + kLanes));
        largest = own > largest ? own : largest;
      }
      y->scale = math::activation_scale<math::kLargestInt16>(largest);
      int32_t levels[kSlicedChunk] = {};
      for (int i = 0; i < count && y->scale > 0; i += kLanes) {
        float some[kLanes];
        S::store(some, math::activation_level<math::kLargestInt16>(S::load(x + i), Vec(y->scale)));
        for (int lane = 0; lane < kLanes; ++lane) {
          levels[i + lane] = static_cast<int32_t>(some[lane]);
        }
      }
      y->put(levels, count);
    }
  }

  /// The tokens from `token` on, in the widest tiles. They lie `stride` chunks apart.
  template <int Tokens = S::kSlicedTokens>
  static void add_chunk(const SlicedChunk<S>& chunk, const Slices* x, int64_t stride,
                        int64_t tokens, Vec* totals) {
    for (; tokens >= Tokens; tokens -= Tokens, x += Tokens * stride, totals += Tokens) {
      Vec dots[Tokens];
      S::sliced_dots(chunk, x, stride, dots);
      for (int t = 0; t < Tokens; ++t) {
        totals[t] = totals[t] + sliced_sum(dots[t], chunk.scale(), Vec(x[t * stride].scale));
      }
    }
    if constexpr (Tokens > 1) {
      add_chunk<Tokens / 2>(chunk, x, stride, tokens, totals);
    }
  }

  static void multiply(const MatmulArgs& args) {
    const int64_t chunks = ceil_div(args.width, kSlicedChunk);
    for (int64_t panel = 0; panel * kLanes < args.rows; ++panel) {
      Vec totals[MatmulArgs::kMaxTokens];
      __builtin_memset(totals, 0, args.tokens * sizeof(Vec));
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        add_chunk({args, panel, chunk}, reinterpret_cast<const Slices*>(args.x) + chunk, chunks,
                  args.tokens, totals);
      }
      store_totals<S>(args, panel, 0, totals, args.tokens);
    }
  }

  static void unpack(const std::byte* panel, int64_t width, float* rows) {
    const auto* blocks = reinterpret_cast<const Panel<BlockQ16>*>(panel);
    for (int64_t first = 0; first < width; first += kLanes) {
      const Panel<BlockQ16>& block = blocks[first / BlockQ16::kValues];
      const int64_t quad = first % BlockQ16::kValues / kQuad;
      uint32_t levels[2][kQuad][kLanes];  // Each slice plus 128.
      for (int64_t i = 0; i < 2 * kQuad; ++i) {
        S::store_words(levels[i / kQuad][i % kQuad],
                       S::load_words(block.quants[i / kQuad * kSliceQuads + quad + i % kQuad][0]) ^
                           0x80808080U);
      }
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const Vec level = fma(S::lane_bytes(levels[1][0], lane), Vec(0x1p-8F),
                              S::lane_bytes(levels[0][0], lane) - Vec(128.5F));
        S::store(rows + lane * width + first,
                 level * Vec(BlockQ16::widen_scale<float>(uint32_t{block.scales(0)[lane].bits})));
      }
    }
  }
};

}  // namespace lockstep::cpu
