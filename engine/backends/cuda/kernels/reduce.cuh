// Reductions along a row, by one block of threads. A warp is the 32 lanes of the exact order and
// takes a chunk at a time; the chunk sums meet in shared memory and are added in order. So the
// number of warps changes no bit, and a row of any width needs the same shared memory.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/math/attention.h"
#include "engine/ops/orders.h"

namespace lockstep::cuda {

inline constexpr int kMostRowWarps = 16;
static_assert(kReductionLanes == kWarp);

/// A warp for each chunk, up to the limit.
inline dim3 row_threads(int64_t width) {
  return {kWarp, static_cast<unsigned>(smaller(kMostRowWarps, ceil_div(width, kChunk)))};
}

/// Addition commutes, so every lane ends with the sum of the exact order's tree.
__device__ __forceinline__ float warp_sum(float value) {
  for (int half = kWarp / 2; half > 0; half /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, half);
  }
  return value;
}

/// No lane may hold NaN.
__device__ __forceinline__ float warp_max(float value) {
  for (int half = kWarp / 2; half > 0; half /= 2) {
    value = math::maximum(__shfl_xor_sync(kAllLanes, value, half), value);
  }
  return value;
}

/// Folds the values of the first `warps` warps into `total`, in order, for every thread.
template <typename Combine>
__device__ __forceinline__ float across_warps(float value, int64_t warps, float total,
                                              const Combine& combine) {
  __shared__ float values[kMostRowWarps];
  if (threadIdx.x == 0) {
    values[threadIdx.y] = value;
  }
  __syncthreads();
  for (int warp = 0; warp < warps; ++warp) {
    total = combine(values[warp], total);
  }
  __syncthreads();
  return total;
}

/// Calls `visit(i, read(i))` for this thread's elements of the chunk at `first`, in order. Every
/// sweep of a row gives a thread the same elements, so it may read what it wrote before. The loads
/// are in flight together only if `read` does no arithmetic on them.
template <typename Read, typename Visit>
__device__ __forceinline__ void sweep_chunk(int64_t first, int64_t width, const Read& read,
                                            const Visit& visit) {
  constexpr int kSteps = kChunk / kWarp;
  using Value = decltype(read(first));
  Value values[kSteps];
#pragma unroll
  for (int64_t step = 0; step < kSteps; ++step) {
    const int64_t i = first + step * kWarp + threadIdx.x;
    values[step] = i < width ? read(i) : Value{};
  }
#pragma unroll
  for (int64_t step = 0; step < kSteps; ++step) {
    if (const int64_t i = first + step * kWarp + threadIdx.x; i < width) {
      visit(i, values[step]);
    }
  }
}

template <typename Read, typename Visit>
__device__ __forceinline__ void sweep_row(int64_t width, const Read& read, const Visit& visit) {
  for (int64_t first = threadIdx.y * kChunk; first < width; first += blockDim.y * kChunk) {
    sweep_chunk(first, width, read, visit);
  }
}

/// `step(lane_sum, read(i))` gives a lane's sum after it takes in element i.
template <typename Read, typename Step>
__device__ __forceinline__ float reduce_row(int64_t width, const Read& read, const Step& step) {
  float total = 0;
  for (int64_t first = 0; first < width; first += blockDim.y * kChunk) {
    float lane = 0;
    sweep_chunk(first + threadIdx.y * kChunk, width, read,
                [&](int64_t /*i*/, auto value) { lane = step(lane, value); });
    const int64_t chunks = smaller(blockDim.y, ceil_div(width - first, kChunk));
    total = across_warps(warp_sum(lane), chunks, total,
                         [](float chunk, float sum) { return sum + chunk; });
  }
  return total;
}

/// The largest of `read(i)`, and at least kLowest.
template <typename Read>
__device__ __forceinline__ float row_max(int64_t width, const Read& read) {
  float largest = math::kLowest;
  sweep_row(width, read,
            [&](int64_t /*i*/, float value) { largest = math::maximum(value, largest); });
  return across_warps(warp_max(largest), blockDim.y, math::kLowest,
                      [](float a, float b) { return math::maximum(a, b); });
}

/// Calls `write(i, probability)` for the softmax of `score(i)`, which is read three times.
template <typename Score, typename Write>
__device__ __forceinline__ void softmax_row(int64_t width, const Score& score, const Write& write) {
  const float largest = row_max(width, score);
  const float sum = reduce_row(width, score, [&](float lane, float value) {
    return lane + math::softmax_weight(value - largest);
  });
  sweep_row(width, score, [&](int64_t i, float value) {
    write(i, math::normalise(math::softmax_weight(value - largest), sum));
  });
}

}  // namespace lockstep::cuda
