// A block of threads takes a token. A wrapping sum has one value in any order.
#include "engine/backends/cuda/kernels/digests.h"
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/base/error.h"
#include "engine/math/row_digest.h"
#include "engine/ops/orders.h"
#include "engine/tensor/half.h"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 256;

/// `share(token)` is this thread's part of a token's digest.
template <typename Share>
__global__ void __launch_bounds__(kThreads)
    digest_kernel(int64_t tokens, Share share, uint64_t* digests) {
  __shared__ uint64_t warp_sums[kThreads / kWarp];
  for_each_task(tokens, [&](int64_t token) {
    uint64_t sum = share(token);
    for (int half = kWarp / 2; half > 0; half /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, half);
    }
    if (threadIdx.x % kWarp == 0) {
      warp_sums[threadIdx.x / kWarp] = sum;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int warp = 1; warp < kThreads / kWarp; ++warp) {
        sum += warp_sums[warp];
      }
      digests[token] = sum;
    }
    __syncthreads();
  });
}

template <typename Share>
void digest_tokens(const KernelCall& call, int64_t tokens, const Share& share, uint64_t* digests) {
  launch(call, digest_kernel<Share>, {tokens, kThreads}, share, digests);
}

struct RowShare {
  const float* values;
  int64_t width;

  __device__ uint64_t operator()(int64_t token) const {
    const float* row = values + token * width;
    const int64_t quads = reinterpret_cast<uintptr_t>(row) % sizeof(float4) == 0 ? width / 4 : 0;
    uint64_t sum = 0;
#pragma unroll 4
    for (int64_t quad = threadIdx.x; quad < quads; quad += kThreads) {
      const float4 four = reinterpret_cast<const float4*>(row)[quad];
      sum += math::digest_term(4 * quad, four.x) + math::digest_term(4 * quad + 1, four.y) +
             math::digest_term(4 * quad + 2, four.z) + math::digest_term(4 * quad + 3, four.w);
    }
    for (int64_t i = 4 * quads + threadIdx.x; i < width; i += kThreads) {
      sum += math::digest_term(i, row[i]);
    }
    return sum;
  }
};

template <typename Element>
struct CellShare {
  View cache;
  View cells;

  __device__ uint64_t operator()(int64_t token) const {
    const int64_t cell = cells.at<const int32_t>(token);
    uint64_t sum = 0;
#pragma unroll 4
    for (int64_t head = threadIdx.x / kWarp; head < cache.shape[1]; head += kThreads / kWarp) {
#pragma unroll 4
      for (int64_t i = threadIdx.x % kWarp; i < cache.width; i += kWarp) {
        const Element stored = cache.at<const Element>(cell / kPageSize, head, cell % kPageSize, i);
        sum += math::digest_term(head * cache.width + i, widen(stored));
      }
    }
    return sum;
  }
};

}  // namespace

void digest_rows(const KernelCall& call, const TensorView& values, uint64_t* digests) {
  LOCKSTEP_ASSERT(values.dtype == DType::kF32 && values.is_contiguous());
  const RowShare share{&values.at<const float>(0), values.shape.elements() / values.shape[0]};
  digest_tokens(call, values.shape[0], share, digests);
}

void digest_cells(const KernelCall& call, const TensorView& cache, const TensorView& cells,
                  uint64_t* digests) {
  if (cache.dtype == DType::kF16) {
    digest_tokens(call, cells.shape[0], CellShare<Half>{View(cache), View(cells)}, digests);
  } else {
    digest_tokens(call, cells.shape[0], CellShare<float>{View(cache), View(cells)}, digests);
  }
}

}  // namespace lockstep::cuda
