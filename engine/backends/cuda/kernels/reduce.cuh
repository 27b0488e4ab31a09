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
  return {kWarp, static_cast<unsigned>(min64(kMostRowWarps, ceil_div(width, kChunk)))};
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
__device__ __forceinline__ float across_warps(float value, int warps, float total,
                                              const Combine& combine) {
  __shared__ Pack<float, kMostRowWarps> shared;
  if (threadIdx.x == 0) {
    shared.values[threadIdx.y] = value;
  }
  __syncthreads();
  const Pack<float, kMostRowWarps> all = shared;
#pragma unroll
  for (int warp = 0; warp < kMostRowWarps; ++warp) {
    total = warp < warps ? combine(all.values[warp], total) : total;
  }
  __syncthreads();
  return total;
}

/// `read(i)` for this thread's elements of the chunk at `first`. Every sweep of a row gives a
/// thread the same elements, so it may read what it wrote before. The loads are in flight together
/// only if `read` does no arithmetic on them. With constant bounds and a whole chunk, the tests
/// of the row's end compile away.
template <typename Value>
class LaneValues {
 public:
  template <typename Read>
  __device__ __forceinline__ LaneValues(int64_t first, int64_t width, const Read& read)
      : first_(first + threadIdx.x),
        reach_(static_cast<int>(first + kChunk <= width ? kChunk : width - first_)) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      values_[step] = step * kWarp < reach_ ? read(first_ + int64_t{step} * kWarp) : Value{};
    }
  }

  /// Calls `visit(i, value)` for each, in order.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step * kWarp < reach_) {
        visit(first_ + int64_t{step} * kWarp, values_[step]);
      }
    }
  }

 private:
  static constexpr int kSteps = kChunk / kWarp;

  int64_t first_;
  int reach_;  ///< From there to the row's end, which may lie before it; or all of a whole chunk.
  Value values_[kSteps];
};

template <typename Read, typename Visit>
__device__ __forceinline__ void sweep_chunk(int64_t first, int64_t width, const Read& read,
                                            const Visit& visit) {
  LaneValues<decltype(read(first))>(first, width, read).for_each(visit);
}

/// From the chunk that each warp has in round `from` on.
template <typename Read, typename Visit>
__device__ __forceinline__ void sweep_row(int64_t width, const Read& read, const Visit& visit,
                                          int from = 0) {
  for (int64_t first = (from * blockDim.y + threadIdx.y) * kChunk; first < width;
       first += blockDim.y * kChunk) {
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
    const auto chunks = static_cast<int>(min64(blockDim.y, ceil_div(width - first, kChunk)));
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
  return across_warps(warp_max(largest), static_cast<int>(blockDim.y), math::kLowest,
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
