#include <limits>

#include "engine/backends/cuda/kernels/lineup.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kStretches = LineupSorter::kStretches;

/// Calls `visit(assignment, n)` for the nth of an expert's assignments in this warp's stretch, and
/// returns their count.
template <typename Visit>
__device__ __forceinline__ int32_t scan_stretch(const Lineup& lineup, int64_t assignments,
                                                int64_t expert, const Visit& visit) {
  const int64_t length = round_up(ceil_div(assignments, kStretches), kWarp);
  const int64_t end = min64(assignments, (threadIdx.y + 1) * length);
  int32_t count = 0;
  for (int64_t first = threadIdx.y * length; first < end; first += kWarp) {
    const int64_t assignment = first + threadIdx.x;
    const bool belongs = assignment < end && lineup.expert_of(assignment) == expert;
    const unsigned lanes = __ballot_sync(kAllLanes, belongs);
    if (belongs) {
      visit(assignment, count + lanes_before(lanes));
    }
    count += __popc(lanes);
  }
  return count;
}

/// A task is an expert. Together they also mark every place as empty.
__global__ void count_kernel(int64_t experts, const __grid_constant__ Lineup lineup,
                             int64_t assignments, int32_t* counts, int32_t* members) {
  constexpr int64_t kThreads = int64_t{kStretches} * kWarp;
  for_each_task(experts, [&](int64_t expert) {
    const int32_t count = scan_stretch(lineup, assignments, expert, [](int64_t, int32_t) {});
    if (threadIdx.x == 0) {
      counts[expert * kStretches + threadIdx.y] = count;
    }
    for (int64_t place = expert * kThreads + int64_t{threadIdx.y} * kWarp + threadIdx.x;
         place < lineup.places; place += experts * kThreads) {
      members[place] = -1;
    }
  });
}

__global__ void place_kernel(int64_t experts, const __grid_constant__ Lineup lineup,
                             int64_t assignments, const int32_t* counts, int32_t* members) {
  const auto count_of = [&](int64_t expert, int64_t stretches) {
    int32_t count = 0;
    for (int64_t stretch = 0; stretch < stretches; ++stretch) {
      count += counts[expert * kStretches + stretch];
    }
    return count;
  };
  for_each_task(experts, [&](int64_t expert) {
    int32_t before = 0;
    for (int64_t earlier = threadIdx.x; earlier < expert; earlier += kWarp) {
      before += static_cast<int32_t>(round_up(count_of(earlier, kStretches), kLineupTile));
    }
    const int32_t start =
        static_cast<int32_t>(__reduce_add_sync(kAllLanes, before)) + count_of(expert, threadIdx.y);
    scan_stretch(lineup, assignments, expert, [&](int64_t assignment, int32_t index) {
      members[start + index] = static_cast<int32_t>(assignment);
    });
  });
}

/// Each expert that has any assignment may leave most of a tile empty.
int64_t most_places(const ExpertCall& call) {
  const int64_t padding = min64(call.experts(), call.assignments()) * (kLineupTile - 1);
  const int64_t places = (call.assignments() + padding) / kLineupTile * kLineupTile;
  if (places > std::numeric_limits<int32_t>::max()) {
    refuse("{} tokens with {} experts each are too many for one evaluation", call.output.shape[0],
           call.chosen());
  }
  return places;
}

}  // namespace

LineupSorter::LineupSorter(const ExpertCall& call, ScratchParts& parts)
    : lineup_(call),
      assignments_(call.assignments()),
      members_(parts.take<int32_t>(most_places(call))),
      counts_(parts.take<int32_t>(call.experts() * kStretches)) {
  lineup_.places = most_places(call);
  lineup_.members = members_;
}

void LineupSorter::sort(const KernelCall& call) const {
  const Launch shape{lineup_.experts, dim3(kWarp, kStretches)};
  launch(call, count_kernel, shape, lineup_, assignments_, counts_, members_);
  launch(call, place_kernel, shape, lineup_, assignments_, counts_, members_);
}

}  // namespace lockstep::cuda
