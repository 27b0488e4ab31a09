// A block's tile of a float matmul, on the FMA units: float tensor cores sum in an order of their
// own, which differs between generations.
#pragma once

#include "engine/backends/cuda/kernels/float_feed.cuh"
#include "engine/math/scalar.h"

namespace lockstep::cuda {

struct TileShape {
  int rows;
  int columns;
  int own_rows = 8;  ///< The rows of chains that a thread runs, in squares of four by four.
  int own_columns = 8;
  /// Sets of threads that each have the whole tile, and a chunk of their own. So a matmul with
  /// few outputs still fills a GPU.
  int teams = 1;
  int depth = 16;  ///< The terms that pass through shared memory at a time.
};

template <TileShape kShape>
class FloatTile {
  static constexpr int kDown = kShape.rows / kShape.own_rows;
  static constexpr int kAcross = kShape.columns / kShape.own_columns;
  static constexpr int kTeamThreads = kDown * kAcross;
  static constexpr int kChains = kShape.own_rows * kShape.own_columns;
  static_assert(kChunk % (int64_t{2} * kShape.depth) == 0, "slabs must alternate across chunks");
  static_assert(kShape.own_rows % kShape.teams == 0 && kShape.own_columns % 4 == 0);
  static_assert(kShape.own_rows % 4 == 0 && kDown % 2 == 0);

 public:
  static constexpr int kRows = kShape.rows;
  static constexpr int kColumns = kShape.columns;
  static constexpr int kThreads = kTeamThreads * kShape.teams;
  static dim3 threads() { return dim3(kTeamThreads, kShape.teams); }

  /// The threads that have the same chains each keep the totals of some.
  static constexpr int kKept = kChains / kShape.teams;
  using Totals = float[1][kKept];

  /// The row and column of this thread's ith total.
  static __device__ __forceinline__ int2 coordinates(int i) {
    const auto spread = [](int n, int threads) { return n / 4 * 4 * threads + n % 4; };
    const int row = team() * (kKept / kShape.own_columns) + i / kShape.own_columns;
    return {first_row() + spread(row, kDown),
            first_column() + spread(i % kShape.own_columns, kAcross)};
  }

  /// Adds all the terms, in the exact order. `row_of(i)` and `column_of(i)` give the tile's lines,
  /// of floats and of `Column`. Zeros past a line's end can only turn a chunk's -0 into +0, which
  /// the total would do anyway.
  template <typename Column, typename RowOf, typename ColumnOf>
  static __device__ __forceinline__ void multiply(const RowOf& row_of, const ColumnOf& column_of,
                                                  int64_t terms, Totals& totals) {
    constexpr int64_t kRound = kShape.teams * kChunk;
    __shared__ Shared shared;
    Feed<kShape.rows, float> rows(row_of);
    Feed<kShape.columns, Column> columns(column_of);
    rows.fetch(team() * kChunk, terms);
    columns.fetch(team() * kChunk, terms);
    for (int64_t round = 0; round < terms; round += kRound) {
      const int64_t chunk = round + team() * kChunk;
      const auto longest = static_cast<int>(min64(kChunk, terms - round));
      float sums[kChains] = {};
#pragma unroll 1
      for (int done = 0; done < longest; done += kShape.depth) {
        Slabs& slabs = shared.slabs[team()][done / kShape.depth % 2];
        rows.put(slabs.rows);
        columns.put(slabs.columns);
        __syncthreads();
        const int64_t next = chunk + (done + kShape.depth < kChunk ? done + kShape.depth : kRound);
        rows.fetch(next, terms);
        columns.fetch(next, terms);
        if (kShape.teams == 1 || chunk + done < terms) {
          extend_chains(slabs, sums);
        }
      }
      add_chunks(sums, shared, totals[0]);
    }
    __syncthreads();
  }

 private:
  template <int Lines, typename Element>
  using Feed = FloatFeed<Lines, kShape.depth, kTeamThreads, Element>;

  struct Slabs {
    Slab<kShape.rows, kShape.depth> rows;
    Slab<kShape.columns, kShape.depth> columns;
  };

  union Shared {
    Slabs slabs[kShape.teams][2];
    Pack<float, 4> sums[kShape.teams][kShape.teams > 1 ? kChains / 4 : 1][kTeamThreads];
  };

  static __device__ __forceinline__ int team() {
    return kShape.teams > 1 ? static_cast<int>(threadIdx.y) : 0;
  }

  // Neighbouring lanes share their columns, and every other lane its rows. Shared memory serves
  // either pattern at twice its usual rate.
  static __device__ __forceinline__ int first_row() {
    return static_cast<int>(threadIdx.x / (2 * kAcross) * 2 + threadIdx.x % 2) * 4;
  }
  static __device__ __forceinline__ int first_column() {
    return static_cast<int>(threadIdx.x / 2 % kAcross) * 4;
  }

  static __device__ __forceinline__ void extend_chains(const Slabs& slabs, float (&sums)[kChains]) {
    constexpr int kOwn = kShape.own_columns;
#pragma unroll
    for (int term = 0; term < kShape.depth; ++term) {
      Pack<float, 4> a[kShape.own_rows / 4];
      Pack<float, 4> b[kOwn / 4];
      for (int square = 0; square < kShape.own_rows / 4; ++square) {
        a[square] = slabs.rows.four_lines(term, first_row() + square * 4 * kDown);
      }
      for (int square = 0; square < kOwn / 4; ++square) {
        b[square] = slabs.columns.four_lines(term, first_column() + square * 4 * kAcross);
      }
#pragma unroll
      for (int i = 0; i < kChains; ++i) {
        // Back and forth, so that each step shares an operand with the last.
        const int r = i / kOwn;
        const int c = r % 2 == 0 ? i % kOwn : kOwn - 1 - i % kOwn;
        float& sum = sums[r * kOwn + c];
        sum = math::fma(a[r / 4].values[r % 4], b[c / 4].values[c % 4], sum);
      }
    }
  }

  /// Adds the teams' sums to the totals in the order of their chunks, as the exact order asks. A
  /// team whose chunk lies past the end has zeros.
  static __device__ __forceinline__ void add_chunks(const float (&sums)[kChains], Shared& shared,
                                                    float (&totals)[kKept]) {
    if constexpr (kShape.teams == 1) {
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        totals[i] += sums[i];
      }
    } else {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kChains; i += 4) {
        shared.sums[team()][i / 4][threadIdx.x] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kShape.teams * kKept; i += 4) {
        const Pack<float, 4> four =
            shared.sums[i / kKept][team() * (kKept / 4) + i % kKept / 4][threadIdx.x];
        for (int k = 0; k < 4; ++k) {
          totals[i % kKept + k] += four.values[k];
        }
      }
      __syncthreads();
    }
  }
};

}  // namespace lockstep::cuda
