// Sums of whole rows, in order.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"

namespace lockstep::cuda {

/// Adds the next `count` terms, with the loads of several in flight. A sum is never -0, so adding
/// zero for a term that is not there changes no bit. `next()` gives each term's row.
template <int Ahead, typename Next>
__device__ __forceinline__ void add_terms(float (&sums)[kColumnsPerThread], Columns columns,
                                          int64_t count, const Next& next) {
  for (; count > 0; count -= Ahead) {
    float values[Ahead][kColumnsPerThread] = {};
#pragma unroll
    for (int term = 0; term < Ahead; ++term) {
      if (term < count) {
        const Line<const float> row = next();
        columns.for_each([&](int n, int64_t i) { values[term][n] = row[i]; });
      }
    }
#pragma unroll
    for (int index = 0; index < Ahead * kColumnsPerThread; ++index) {
      sums[index % kColumnsPerThread] +=
          values[index / kColumnsPerThread][index % kColumnsPerThread];
    }
  }
}

}  // namespace lockstep::cuda
