// A block's tile of a float product, on the FMA units: float tensor cores sum in an order of their
// own, which differs between generations. Each thread runs the chains of 4 x 4 outputs.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/math/scalar.h"
#include "engine/tensor/half.h"

namespace lockstep::cuda::float_tiles {

inline constexpr int kTile = 64;
inline constexpr int kDepth = 32;
inline constexpr int kPatch = 4;
inline constexpr int kSide = kTile / kPatch;
inline constexpr int kThreads = kSide * kSide;

/// kDepth terms of kTile lines, turned. The padding keeps a patch aligned, and spreads the banks.
struct alignas(16) Slab {
  float values[kDepth][kTile + kPatch];

  /// `line_at(i)` is the ith line, with no data if there is none. Zeros past a line's end can only
  /// turn a chunk's -0 into +0, which the total would do anyway. Neighbouring threads read
  /// neighbouring terms, or else neighbouring lines.
  template <bool AlongLines = true, typename LineAt>
  __device__ __forceinline__ void load(const LineAt& line_at, int64_t first_term, int64_t terms) {
    constexpr int kAcross = AlongLines ? kDepth : kTile;
    const int across = static_cast<int>(threadIdx.x) % kAcross;
#pragma unroll
    for (int step = 0; step < kTile * kDepth / kThreads; ++step) {
      const int down = static_cast<int>(threadIdx.x) / kAcross + step * (kThreads / kAcross);
      const int k = AlongLines ? across : down;
      const int index = AlongLines ? down : across;
      const auto line = line_at(index);
      values[k][index] =
          line.data != nullptr && first_term + k < terms ? widen(line[first_term + k]) : 0;
    }
  }
};

/// One thread's outputs.
struct Patch {
  int row = static_cast<int>(threadIdx.x) / kSide * kPatch;
  int column = static_cast<int>(threadIdx.x) % kSide * kPatch;
  float totals[kPatch][kPatch] = {};

  /// Sums all the terms, in the exact order. `load(first_term)` fills both slabs.
  template <typename Load>
  __device__ __forceinline__ void multiply(const Slab& rows, const Slab& columns, int64_t terms,
                                           const Load& load) {
    for (int64_t chunk = 0; chunk < terms; chunk += kChunk) {
      float sums[kPatch][kPatch] = {};
      for (int64_t first = chunk; first < smaller(terms, chunk + kChunk); first += kDepth) {
        load(first);
        __syncthreads();
        extend_chains(rows, columns, sums);
        __syncthreads();
      }
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        totals[i / kPatch][i % kPatch] += sums[i / kPatch][i % kPatch];
      }
    }
  }

 private:
  __device__ __forceinline__ void extend_chains(const Slab& rows, const Slab& columns,
                                                float (&sums)[kPatch][kPatch]) const {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        float& sum = sums[i / kPatch][i % kPatch];
        sum = math::fused(rows.values[k][row + i / kPatch], columns.values[k][column + i % kPatch],
                          sum);
      }
    }
  }
};

}  // namespace lockstep::cuda::float_tiles
