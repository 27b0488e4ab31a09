#include <limits>

#include "engine/backends/cuda/kernels/token_permutation.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kRanges = ExpertSorter::kRanges;
constexpr int kThreads = kRanges * kWarp;

/// Calls `visit(assignment, n)` for the nth of an expert's assignments in this warp's range, and
/// returns their count.
template <typename Visit>
__device__ __forceinline__ int32_t scan_range(const TokenPermutation& permutation,
                                              int64_t assignments, int64_t expert,
                                              const Visit& visit) {
  const int64_t length = round_up(ceil_div(assignments, kRanges), kWarp);
  const int64_t end = min64(assignments, (threadIdx.y + 1) * length);
  int32_t count = 0;
  for (int64_t first = threadIdx.y * length; first < end; first += kWarp) {
    const int64_t assignment = first + threadIdx.x;
    const bool belongs = assignment < end && permutation.expert_of(assignment) == expert;
    const unsigned lanes = __ballot_sync(kAllLanes, belongs);
    if (belongs) {
      visit(assignment, count + lanes_before(lanes));
    }
    count += __popc(lanes);
  }
  return count;
}

/// A task is an expert. The tasks also mark every slot as empty.
__global__ void __launch_bounds__(kThreads)
    count_kernel(int64_t experts, const __grid_constant__ TokenPermutation permutation,
                 int64_t assignments, int32_t* counts, int32_t* assignment_at) {
  for_each_task(experts, [&](int64_t expert) {
    const int32_t count = scan_range(permutation, assignments, expert, [](int64_t, int32_t) {});
    if (threadIdx.x == 0) {
      counts[expert * kRanges + threadIdx.y] = count;
    }
    for (int64_t slot = expert * kThreads + int64_t{threadIdx.y} * kWarp + threadIdx.x;
         slot < permutation.slots; slot += experts * kThreads) {
      assignment_at[slot] = -1;
    }
  });
}

__global__ void __launch_bounds__(kThreads)
    scatter_kernel(int64_t experts, const __grid_constant__ TokenPermutation permutation,
                   int64_t assignments, const int32_t* counts, int32_t* assignment_at) {
  __shared__ int32_t shares[kRanges];
  // Of an expert's assignments in its first ranges. A lane has a range.
  const auto count_of = [&](int64_t expert, unsigned ranges) {
    return __reduce_add_sync(kAllLanes,
                             threadIdx.x < ranges ? counts[expert * kRanges + threadIdx.x] : 0);
  };
  for_each_task(experts, [&](int64_t expert) {
    int32_t share = 0;
    for (int64_t earlier = threadIdx.y; earlier < expert; earlier += kRanges) {
      share += static_cast<int32_t>(round_up(count_of(earlier, kRanges), kExpertTile));
    }
    if (threadIdx.x == 0) {
      shares[threadIdx.y] = share;
    }
    __syncthreads();
    const int32_t start = static_cast<int32_t>(__reduce_add_sync(kAllLanes, shares[threadIdx.x]) +
                                               count_of(expert, threadIdx.y));
    __syncthreads();
    scan_range(permutation, assignments, expert, [&](int64_t assignment, int32_t index) {
      assignment_at[start + index] = static_cast<int32_t>(assignment);
    });
  });
}

/// Each expert that has any assignment may leave most of a tile empty.
int64_t most_slots(const ExpertCall& call) {
  const int64_t padding = min64(call.experts(), call.assignments()) * (kExpertTile - 1);
  const int64_t slots = (call.assignments() + padding) / kExpertTile * kExpertTile;
  if (slots > std::numeric_limits<int32_t>::max()) {
    refuse("{} tokens with {} experts each are too many for one evaluation", call.output.shape[0],
           call.chosen());
  }
  return slots;
}

}  // namespace

ExpertSorter::ExpertSorter(const ExpertCall& call, ScratchParts& parts)
    : permutation_(call),
      assignments_(call.assignments()),
      assignment_at_(parts.take<int32_t>(most_slots(call))),
      counts_(parts.take<int32_t>(call.experts() * kRanges)) {
  permutation_.slots = most_slots(call);
  permutation_.assignment_at = assignment_at_;
}

void ExpertSorter::sort(const KernelCall& call) const {
  const Launch shape{permutation_.experts, dim3(kWarp, kRanges)};
  launch(call, count_kernel, shape, permutation_, assignments_, counts_, assignment_at_);
  launch(call, scatter_kernel, shape, permutation_, assignments_, counts_, assignment_at_);
}

}  // namespace lockstep::cuda
