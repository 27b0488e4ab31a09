// A warp takes a part of some tokens' values, and adds its terms to their digests. A wrapping sum
// has one value in any order, so these atomics change no bit.
#include "engine/backends/cuda/kernels/digests.h"
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/base/error.h"
#include "engine/math/row_digest.h"
#include "engine/ops/orders.h"
#include "engine/tensor/half.h"

namespace lockstep::cuda {
namespace {

constexpr uint32_t kWidestRow = 1U << 29U;
constexpr int kWarps = 8;
constexpr int kLoads = 4;  ///< In flight for each thread.

__device__ __forceinline__ void add_to(uint64_t* digest, uint64_t sum) {
  atomicAdd(reinterpret_cast<unsigned long long*>(digest), sum);
}

__device__ __forceinline__ void add_warp_to(uint64_t* digest, uint64_t sum) {
  for (int half = kWarp / 2; half > 0; half /= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, half);
  }
  if (threadIdx.x == 0) {
    add_to(digest, sum);
  }
}

/// A task is a token, and `Count` floats are loaded at a time.
template <int Count>
__global__ void __launch_bounds__(kWarps* kWarp)
    rows_kernel(int64_t tokens, const float* values, uint32_t width, uint64_t* digests) {
  using Pack = cuda::Pack<float, Count>;
  constexpr uint32_t kStep = kWarps * kWarp;
  const uint32_t packs = width / Count;
  for_each_task(tokens, [&](int64_t token) {
    const auto* row = reinterpret_cast<const Pack*>(values + token * width);
    uint64_t sum = 0;
    for (uint32_t first = threadIdx.y * kWarp + threadIdx.x; first < packs;
         first += kLoads * kStep) {
      Pack loaded[kLoads];
#pragma unroll
      for (uint32_t load = 0; load < kLoads; ++load) {
        loaded[load] = row[min(first + load * kStep, packs - 1)];
      }
#pragma unroll
      for (uint32_t load = 0; load < kLoads; ++load) {
        if (const uint32_t pack = first + load * kStep; pack < packs) {
          // The remainder changes nothing, but tells the compiler which of the mix's shifts give
          // zero.
          const uint32_t index = pack * Count % kWidestRow;
#pragma unroll
          for (uint32_t i = 0; i < Count; ++i) {
            sum += math::digest_term(index + i, loaded[load].values[i]);
          }
        }
      }
    }
    add_warp_to(digests + token, sum);
  });
}

/// For a cache whose cells lie side by side, as its keys do: a lane has a token, and a task is one
/// head of a warp's worth of them.
template <typename Element>
__global__ void keys_kernel(int64_t tasks, View cache, View cells, uint64_t* digests) {
  for_each_task(tasks, [&](int64_t task) {
    const int64_t head = task % cache.shape[1];
    const int64_t token = task / cache.shape[1] * kWarp + threadIdx.x;
    if (token >= cells.width) {
      return;
    }
    const int64_t cell = cells.at<const int32_t>(token);
    uint64_t sum = 0;
#pragma unroll 8
    for (int64_t i = threadIdx.y; i < cache.width; i += kWarps) {
      const Element stored = cache.at<const Element>(cell / kPageSize, head, cell % kPageSize, i);
      sum += math::digest_term(head * cache.width + i, widen(stored));
    }
    add_to(digests + token, sum);
  });
}

/// For any other cache: a task is a token, and lanes run along each head.
template <typename Element>
__global__ void values_kernel(int64_t tokens, View cache, View cells, uint64_t* digests) {
  for_each_task(tokens, [&](int64_t token) {
    const int64_t cell = cells.at<const int32_t>(token);
    uint64_t sum = 0;
    for (int64_t i = threadIdx.x; i < cache.width; i += kWarp) {
#pragma unroll 4
      for (int64_t head = threadIdx.y; head < cache.shape[1]; head += blockDim.y) {
        const Element stored = cache.at<const Element>(cell / kPageSize, head, cell % kPageSize, i);
        sum += math::digest_term(head * cache.width + i, widen(stored));
      }
    }
    add_warp_to(digests + token, sum);
  });
}

template <typename Element>
void digest_cells_of(const KernelCall& call, const TensorView& cache, const TensorView& cells,
                     uint64_t* digests) {
  const int64_t tokens = cells.shape[0];
  if (cache.has_dense_rows()) {
    launch(call, values_kernel<Element>, {tokens, dim3(kWarp, kWarps)}, View(cache), View(cells),
           digests);
  } else {
    launch(call, keys_kernel<Element>,
           {ceil_div(tokens, kWarp) * cache.shape[1], dim3(kWarp, kWarps)}, View(cache),
           View(cells), digests);
  }
}

}  // namespace

void digest_rows(const KernelCall& call, const TensorView& values, uint64_t* digests) {
  const int64_t width = values.shape.elements() / values.shape[0];
  LOCKSTEP_ASSERT(values.dtype == DType::kF32 && values.is_contiguous() && width <= kWidestRow);
  const bool aligned =
      width % 4 == 0 && reinterpret_cast<uintptr_t>(values.data) % sizeof(float4) == 0;
  launch(call, aligned ? rows_kernel<4> : rows_kernel<1>, {values.shape[0], dim3(kWarp, kWarps)},
         &values.at<const float>(0), static_cast<uint32_t>(width), digests);
}

void digest_cells(const KernelCall& call, const TensorView& cache, const TensorView& cells,
                  uint64_t* digests) {
  (cache.dtype == DType::kF16 ? digest_cells_of<Half> : digest_cells_of<float>)(call, cache, cells,
                                                                                digests);
}

}  // namespace lockstep::cuda
