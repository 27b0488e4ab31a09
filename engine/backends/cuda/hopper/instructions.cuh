// The instructions that only sm_90a has.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"

namespace lockstep::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Registers that one warpgroup of four warps gives up, another can take.
template <int Registers>
__device__ __forceinline__ void lower_register_limit() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ __forceinline__ void raise_register_limit() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// A barrier in shared memory. A phase ends once its arrivals and the bytes that it expects are in.
struct Mbarrier {
  __device__ __forceinline__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ __forceinline__ void arrive_and_expect(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  __device__ __forceinline__ void wait(uint32_t parity) const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra "
        "again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
  /// Starts a bulk copy into shared memory, whose bytes count here. All are multiples of 16.
  __device__ __forceinline__ void copy(void* shared, const void* source, uint32_t bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(shared)),
        "l"(source), "r"(bytes), "r"(address)
        : "memory");
  }

  uint32_t address;
};

/// Describes an operand of wgmma in shared memory. It is made of tiles of eight rows of 16 bytes,
/// which lie `along` bytes apart along a row, and `down` bytes from one eight rows to the next.
struct WgmmaOperand {
  __device__ __forceinline__ WgmmaOperand(const void* first, int along, int down)
      : low(shared_address(first) / 16 + (along / 16 << 16)), high(down / 16) {}

  __device__ __forceinline__ uint64_t at(int bytes) const {
    return uint64_t{high} << 32U | (low + bytes / 16);
  }

  uint32_t low;
  uint32_t high;
};

/// Before the first wgmma of a batch, once its registers are as they should be.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all batches but the last `Pending`.
template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving work on these registers past a wait.
template <int Count>
__device__ __forceinline__ void pin(int32_t (&values)[Count]) {
#pragma unroll
  for (int32_t& value : values) {
    asm volatile("" : "+r"(value)::"memory");
  }
}

template <int Count>
__device__ __forceinline__ void pin(float (&values)[Count]) {
#pragma unroll
  for (float& value : values) {
    asm volatile("" : "+f"(value)::"memory");
  }
}

// Dot products of signed bytes: 64 rows, 32 deep. Lane 4g + t of warp w receives, at 4j + 2r + c,
// row 16w + 8r + g and column 8j + 2t + c.

#define LOCKSTEP_8(mode, at)                                                        \
  mode(dots[at]), mode(dots[(at) + 1]), mode(dots[(at) + 2]), mode(dots[(at) + 3]), \
      mode(dots[(at) + 4]), mode(dots[(at) + 5]), mode(dots[(at) + 6]), mode(dots[(at) + 7])
#define LOCKSTEP_32(at)                                                          \
  LOCKSTEP_8("+r", at), LOCKSTEP_8("+r", (at) + 8), LOCKSTEP_8("+r", (at) + 16), \
      LOCKSTEP_8("+r", (at) + 24)
#define LOCKSTEP_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LOCKSTEP_FIRST_32 \
  LOCKSTEP_FIRST_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

/// By 32 columns, with the rows in registers as mma_s8() has them.
__device__ __forceinline__ void wgmma_s8(int32_t (&dots)[16], uint4 rows, uint64_t columns) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n32k32.s32.s8.s8 {" LOCKSTEP_FIRST_16
               "}, {%16, %17, %18, %19}, %20, 0;"
               : LOCKSTEP_8("=r", 0), LOCKSTEP_8("=r", 8)
               : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "l"(columns));
}

/// By 64 columns, onto `dots` if it `adds`.
__device__ __forceinline__ void wgmma_s8(int32_t (&dots)[32], uint64_t rows, uint64_t columns,
                                         bool adds) {
  asm volatile(
      "{.reg .pred adds; setp.ne.b32 adds, %34, 0; "
      "wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 {" LOCKSTEP_FIRST_32 "}, %32, %33, adds;}"
      : LOCKSTEP_32(0)
      : "l"(rows), "l"(columns), "r"(static_cast<int>(adds)));
}

/// By 128.
__device__ __forceinline__ void wgmma_s8(int32_t (&dots)[64], uint64_t rows, uint64_t columns,
                                         bool adds) {
  asm volatile(
      "{.reg .pred adds; setp.ne.b32 adds, %66, 0; "
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {" LOCKSTEP_FIRST_32
      ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
      ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, adds;}"
      : LOCKSTEP_32(0), LOCKSTEP_32(32)
      : "l"(rows), "l"(columns), "r"(static_cast<int>(adds)));
}

#undef LOCKSTEP_8
#undef LOCKSTEP_32
#undef LOCKSTEP_FIRST_16
#undef LOCKSTEP_FIRST_32

}  // namespace lockstep::cuda
