// A block's tile of a float product, on the FMA units: float tensor cores sum in an order of their
// own, which differs between generations.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/math/scalar.h"

namespace lockstep::cuda {

/// Each thread runs the chains of `Own` by `Own` outputs, in squares of four by four.
template <int Own>
class FloatTile {
 public:
  static constexpr int kAcross = 16;
  static constexpr int kThreads = kAcross * kAcross;
  static constexpr int kSide = kAcross * Own;
  using Sums = float[Own][Own];

  /// The line of each operand that this thread reads.
  static __device__ __forceinline__ int own_line() { return threadIdx.x / 2 % kSide; }

  /// The row and column of this thread's ith output.
  static __device__ __forceinline__ int2 place(int i) {
    const auto spread = [](int n) { return n / 4 * 4 * kAcross + n % 4; };
    return {first_row() + spread(i / Own), first_column() + spread(i % Own)};
  }

  /// Adds all the terms, in the exact order. Zeros past a line's end can only turn a chunk's -0
  /// into +0, which the total would do anyway.
  template <typename Row, typename Column>
  static __device__ __forceinline__ void multiply(Line<const Row> row, Line<const Column> column,
                                                  int64_t terms, Sums& totals) {
    __shared__ Slab rows[2];
    __shared__ Slab columns[2];
    Fetched<Row> next_row(row, 0, terms);
    Fetched<Column> next_column(column, 0, terms);
    for (int64_t chunk = 0; chunk < terms; chunk += kChunk) {
      Sums sums = {};
#pragma unroll 1
      for (int64_t first = chunk; first < smaller(terms, chunk + kChunk); first += kDepth) {
        const int turn = static_cast<int>(first) / kDepth & 1;
        next_row.put(rows[turn]);
        next_column.put(columns[turn]);
        __syncthreads();
        next_row = Fetched<Row>(row, first + kDepth, terms);
        next_column = Fetched<Column>(column, first + kDepth, terms);
        extend_chains(rows[turn], columns[turn], sums);
      }
#pragma unroll
      for (int i = 0; i < Own * Own; ++i) {
        totals[i / Own][i % Own] += sums[i / Own][i % Own];
      }
    }
    __syncthreads();
  }

 private:
  static constexpr int kOwnPacks = 2;
  static constexpr int kPackStride = kThreads / kSide * 4;
  static constexpr int kDepth = kOwnPacks * kPackStride;

  /// kDepth terms of each line, turned. The padding spreads the banks.
  struct alignas(16) Slab {
    float values[kDepth][kSide + 4];
  };

  /// A thread's share of a slab, on its way from memory while the last one is used.
  template <typename Element>
  struct Fetched {
    static __device__ __forceinline__ int term_of(int pack) {
      return static_cast<int>(threadIdx.x / (2 * kSide) * 8 + threadIdx.x % 2 * 4) +
             pack * kPackStride;
    }

    __device__ __forceinline__ Fetched(Line<const Element> line, int64_t first, int64_t terms) {
      if (first + kDepth <= terms && line.is_packed()) {
        for (int pack = 0; pack < kOwnPacks; ++pack) {
          packs[pack] = line.pack(first + term_of(pack));
        }
      } else {
        for (int pack = 0; pack < kOwnPacks; ++pack) {
          packs[pack] = line.gather(first + term_of(pack), terms);
        }
      }
    }

    __device__ __forceinline__ void put(Slab& slab) const {
#pragma unroll
      for (int i = 0; i < 4 * kOwnPacks; ++i) {
        slab.values[term_of(i / 4) + i % 4][own_line()] = widen(packs[i / 4].values[i % 4]);
      }
    }

    Pack<Element, 4> packs[kOwnPacks];
  };

  // Neighbouring lanes share their columns, and every other lane its rows. Shared memory serves
  // either pattern at twice its usual rate.
  static __device__ __forceinline__ int first_row() {
    return static_cast<int>(threadIdx.x / kWarp * 2 + threadIdx.x % 2) * 4;
  }
  static __device__ __forceinline__ int first_column() {
    return static_cast<int>(threadIdx.x % kWarp / 2) * 4;
  }

  static __device__ __forceinline__ void extend_chains(const Slab& rows, const Slab& columns,
                                                       Sums& sums) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      Pack<float, 4> a[Own / 4];
      Pack<float, 4> b[Own / 4];
      for (int square = 0; square < Own / 4; ++square) {
        a[square] = pack_at<4>(&rows.values[k][first_row() + square * 4 * kAcross]);
        b[square] = pack_at<4>(&columns.values[k][first_column() + square * 4 * kAcross]);
      }
#pragma unroll
      for (int r = 0; r < Own; ++r) {
#pragma unroll
        for (int c = 0; c < Own; ++c) {
          sums[r][c] = math::fused(a[r / 4].values[r % 4], b[c / 4].values[c % 4], sums[r][c]);
        }
      }
    }
  }
};

}  // namespace lockstep::cuda
