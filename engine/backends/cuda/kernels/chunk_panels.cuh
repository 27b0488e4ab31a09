// The panels of a quantised matrix that hold one chunk of 32 rows.
#pragma once

#include "engine/backends/cuda/kernels/instructions.cuh"
#include "engine/backends/cuda/panels.h"
#include "engine/ops/orders.h"

namespace lockstep::cuda {

template <typename Block>
struct ChunkPanels {
  static constexpr int kMost = kChunk / kBlockValues<Block>;

  /// Finds a chunk among the panels of 32 rows, each `blocks` long. It may lie past the rows' end.
  __device__ ChunkPanels(const std::byte* rows, int blocks, int chunk)
      : first(reinterpret_cast<const Panel<Block>*>(rows) + chunk * kMost),
        count(min(kMost, blocks - chunk * kMost)) {}

  __device__ void prefetch() const {
    if (threadIdx.x == 0 && count > 0) {
      prefetch_weights(first, count * sizeof(Panel<Block>));
    }
  }

  const Panel<Block>* first;
  int count;
};

}  // namespace lockstep::cuda
