// The instructions that CUDA C++ has no intrinsic for. All PTX is here, but for Hopper's own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/small_vector.h"

namespace lockstep::cuda {

template <typename T>
using Four = SmallVector<T, 4>;

/// The block's memory of Launch::shared_bytes.
template <typename T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<T*>(shared);
}

// Programmatic dependent launch: from Hopper on, a kernel may start while prior kernels still run,
// which hides its launch latency.

__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Until it has called this, a thread must write nothing, and read nothing that a kernel writes.
/// This does not order the loads of __ldg() or of a `const __restrict__` pointer, so no kernel uses
/// them.
__device__ __forceinline__ void wait_for_prior_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// A hint to bring memory into the L2 cache, which all kernels' writes reach.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Weights are read once a token, so they should not displace what is read more often.
__device__ __forceinline__ uint64_t evict_first_policy() {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

/// A hint to bring weights into the L2 cache, marked to be evicted first. Both arguments are
/// multiples of 16.
__device__ __forceinline__ void prefetch_weights([[maybe_unused]] const void* start,
                                                 [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(start),
               "r"(bytes), "l"(evict_first_policy()));
#endif
}

/// Starts to fill 16 aligned bytes of shared memory: `bytes` from `source`, and then zeros.
__device__ __forceinline__ void cp_async(void* shared, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
               "l"(source), "r"(bytes)
               : "memory");
}

/// As above, for 16 bytes of weights, which the L2 cache is to evict first.
__device__ __forceinline__ void cp_async_weights(void* shared, const void* source) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
               "l"(source), "l"(evict_first_policy())
               : "memory");
}

/// Closes a batch of this thread's copies, which may be empty.
__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all of this thread's batches but the last `Pending`.
template <int Pending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// `(bits & mask) ^ flip` in one instruction. With two constants the compiler takes two.
__device__ __forceinline__ uint32_t mask_and_flip(uint32_t bits, uint32_t mask, uint32_t flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flip));
  return bits;
}

/// Lane l names row l, 16 bytes of shared memory. Lane 4g + t receives word t of rows g, g + 8,
/// g + 16 and g + 24.
LOCKSTEP_INLINE Four<uint32_t> ldmatrix_x4([[maybe_unused]] const void* row) {
  Four<uint32_t> words{};
#ifdef __CUDA_ARCH__
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.values[0]), "=r"(words.values[1]), "=r"(words.values[2]),
                 "=r"(words.values[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
#endif
  return words;
}

/// Dot products of signed bytes, from `start`: 16 rows by 8 columns, 16 deep. Lane 4g + t gives
/// word t of rows g and g + 8, and of column g. It receives those rows at columns 2t and 2t + 1.
__device__ __forceinline__ Four<int32_t> mma_s8(uint2 rows, uint32_t column, int32_t start) {
  Four<int32_t> dots;
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%7, %7, %7, %7};"
      : "=r"(dots.values[0]), "=r"(dots.values[1]), "=r"(dots.values[2]), "=r"(dots.values[3])
      : "r"(rows.x), "r"(rows.y), "r"(column), "r"(start));
  return dots;
}

/// As above, but 32 deep: the second halves of the operands follow the first.
__device__ __forceinline__ Four<int32_t> mma_s8(uint4 rows, uint2 column, Four<int32_t> start) {
  Four<int32_t> dots;
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%10, %11, %12, %13};"
      : "=r"(dots.values[0]), "=r"(dots.values[1]), "=r"(dots.values[2]), "=r"(dots.values[3])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column.x), "r"(column.y),
        "r"(start.values[0]), "r"(start.values[1]), "r"(start.values[2]), "r"(start.values[3]));
  return dots;
}

}  // namespace lockstep::cuda
