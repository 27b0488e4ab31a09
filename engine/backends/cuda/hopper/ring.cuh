// A matmul in which one warpgroup fills a ring of stages in shared memory with bulk copies, and two
// multiply them. A block of threads stays on its SM, and takes tile after tile.
//
// A Work has:
//
// - tile: its Extent; steps: the stages of a tile; and stage_bytes, a multiple of 128.
// - copied_bytes(), and copy(index, tile, permutation): those that fill a stage.
// - kIsRagged, and if it is, last_groups: how many of a chunk's groups the last stage has.
//   Its copies are so much shorter.
// - multiply(ring, tile, warp, permutation, epilogue): takes the stages of a tile.
#pragma once

#include "engine/backends/cuda/hopper/instructions.cuh"
#include "engine/backends/cuda/hopper/store.cuh"
#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {

inline constexpr int kGroupWarps = 4;
inline constexpr int kConsumerWarps = 2 * kGroupWarps;

/// One thread's place in the ring.
class Ring {
 public:
  static constexpr int kMostStages = 8;
  /// Shared memory starts with the barriers, and each warp's TurnedSums.
  static constexpr int kBarrierBytes = 2 * kMostStages * 8;
  static constexpr int kHeadBytes = kBarrierBytes + kConsumerWarps * sizeof(TurnedSums);

  __device__ __forceinline__ Ring(int stages, int stage_bytes)
      : stages_(stages), stage_bytes_(stage_bytes) {
    if (threadIdx.y == 0 && threadIdx.x < kMostStages) {
      full(threadIdx.x).init(1);
      empty(threadIdx.x).init(kConsumerWarps);
    }
    __syncthreads();
  }

  __device__ __forceinline__ std::byte* stage() const {
    const int offset = slot_ * stage_bytes_;
    return shared_memory<std::byte>() + kHeadBytes + offset;
  }

  static __device__ __forceinline__ TurnedSums& turned_sums() {
    return reinterpret_cast<TurnedSums*>(shared_memory<std::byte>() + kBarrierBytes)[threadIdx.y];
  }

  /// Waits until the stage is free, and gives the barrier for all warps' copies, of that many
  /// bytes.
  __device__ __forceinline__ Mbarrier claim(uint32_t bytes) const {
    empty(slot_).wait(parity_ ^ 1U);
    if (threadIdx.y == kConsumerWarps && threadIdx.x == 0) {
      full(slot_).arrive_and_expect(bytes);
    }
    return full(slot_);
  }

  /// Waits until the stage is filled.
  __device__ __forceinline__ void await() const { full(slot_).wait(parity_); }

  /// Says that this warp is done with the stage.
  __device__ __forceinline__ void release() const {
    __syncwarp();
    if (threadIdx.x == 0) {
      empty(slot_).arrive();
    }
  }

  __device__ __forceinline__ void advance() {
    if (++slot_ == stages_) {
      slot_ = 0;
      parity_ ^= 1U;
    }
  }

 private:
  static __device__ __forceinline__ Mbarrier full(unsigned slot) {
    return {shared_address(shared_memory<uint64_t>() + slot)};
  }
  static __device__ __forceinline__ Mbarrier empty(unsigned slot) {
    return full(kMostStages + slot);
  }

  int stages_;
  int stage_bytes_;
  int slot_ = 0;
  uint32_t parity_ = 0;
};

struct RingTile {
  int first_row;
  int first_slot;
  int64_t assignment;  ///< Of that slot.
};

/// One part of every stage of a tile. No bytes: there is no such part.
struct RingCopy {
  const std::byte* source;
  uint32_t step;  ///< From one stage's source to the next.
  uint32_t place;
  uint32_t bytes;
};

/// A warp starts its lanes' copies one after another, so all four share them. Each has at least
/// one, and so cannot fall a whole ring behind.
template <typename Work>
__device__ __forceinline__ void fill(Ring& ring, const Work& work, RingTile tile,
                                     const TokenPermutation& permutation) {
  RingCopy own =
      work.copy(static_cast<int>(threadIdx.x * kGroupWarps + threadIdx.y - kConsumerWarps), tile,
                permutation);
  for (int step = 0; step < work.steps; ++step, ring.advance(), own.source += own.step) {
    uint32_t all_bytes = work.copied_bytes();
    if constexpr (Work::kIsRagged) {
      if (step + 1 == work.steps) {
        all_bytes = all_bytes / kChunkBlocks * work.last_groups;
        own.bytes = own.bytes / kChunkBlocks * work.last_groups;
      }
    }
    const Mbarrier full = ring.claim(all_bytes);
    if (own.bytes > 0) {
      full.copy(ring.stage() + own.place, own.source, own.bytes);
    }
    __syncwarp();
  }
}

/// Neighbouring tiles share their rows, so the weights come from memory once.
template <typename Work, typename Body>
__device__ __forceinline__ void for_each_tile(const Work& work, const TokenPermutation& permutation,
                                              Extent tiles, const Body& body) {
  const auto across = static_cast<unsigned>(tiles.slots);
  for (unsigned index = blockIdx.x; index < tiles.rows * across; index += gridDim.x) {
    const auto first_slot = static_cast<int>(index % across * work.tile.slots);
    if (const int64_t assignment = permutation.assignment_of(first_slot); assignment >= 0) {
      body(RingTile{static_cast<int>(index / across * work.tile.rows), first_slot, assignment});
    }
  }
}

template <typename Work>
__global__ void __launch_bounds__((kConsumerWarps + kGroupWarps) * kWarp, 1)
    ring_kernel(int64_t /*blocks*/, const __grid_constant__ Work work,
                const __grid_constant__ TokenPermutation permutation,
                const __grid_constant__ Epilogue y, Extent tiles, int stages) {
  launch_dependents();
  Ring ring(stages, work.stage_bytes);
  wait_for_prior_kernels();
  // The shuffle tells the compiler that a warp's lanes all take one branch.
  const int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.y), 0);
  if (warp >= kConsumerWarps) {
    lower_register_limit<40>();
    for_each_tile(work, permutation, tiles,
                  [&](RingTile tile) { fill(ring, work, tile, permutation); });
  } else {
    raise_register_limit<232>();
    for_each_tile(work, permutation, tiles,
                  [&](RingTile tile) { work.multiply(ring, tile, warp, permutation, y); });
  }
}

template <typename Work>
void multiply_in_ring(const KernelCall& call, const Work& work, const TokenPermutation& permutation,
                      const Epilogue& epilogue) {
  const GpuProperties& gpu = gpu_of(call);
  const Extent all = permutation.extent();
  const auto stages = static_cast<int>(
      min64(Ring::kMostStages, (gpu.shared_bytes - Ring::kHeadBytes) / work.stage_bytes));
  fill_activation_panels(call, permutation, epilogue, work.tile.slots);
  launch(call, ring_kernel<Work>,
         {min64(gpu.sm_count, all.tiles(work.tile)), dim3(kWarp, kConsumerWarps + kGroupWarps),
          static_cast<size_t>(Ring::kHeadBytes + stages * work.stage_bytes)},
         work, permutation, epilogue,
         Extent{ceil_div(all.rows, work.tile.rows), ceil_div(all.slots, work.tile.slots)}, stages);
}

}  // namespace lockstep::cuda
