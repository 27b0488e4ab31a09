// route and expert_sum.
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/kernels/table.h"
#include "engine/math/routing.h"
#include "engine/math/scalar.h"

namespace lockstep::cuda {
namespace {

/// The rank of the last expert that is chosen, in every lane.
__device__ uint64_t lowest_chosen_rank(Line<const float> scores, int64_t experts, int64_t chosen) {
  uint64_t limit = ~uint64_t{0};
  for (int64_t round = 0; round < chosen; ++round) {
    uint64_t best = 0;
    for (int64_t expert = threadIdx.x; expert < experts; expert += kWarp) {
      const uint64_t rank = math::expert_rank(scores[expert], expert);
      best = rank < limit ? max(best, rank) : best;
    }
    for (int half = kWarp / 2; half > 0; half /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, half));
    }
    limit = best;
  }
  return limit;
}

/// A task is a token, for one warp.
__global__ void route_kernel(int64_t tokens, View input, View routes, bool normalise) {
  for_each_task(tokens, [&](int64_t token) {
    const auto scores = input.row<const float>(token);
    const uint64_t lowest = lowest_chosen_rank(scores, input.width, routes.width);
    int64_t filled = 0;
    float sum = 0;
    for (int64_t first = 0; first < input.width; first += kWarp) {
      const int64_t expert = first + threadIdx.x;
      const float score = expert < input.width ? scores[expert] : 0;
      const bool chosen = expert < input.width && math::expert_rank(score, expert) >= lowest;
      const unsigned lanes = __ballot_sync(kAllLanes, chosen);
      if (chosen) {
        const int64_t slot = filled + lanes_before(lanes);
        routes.at<float>(token, 0, slot) = static_cast<float>(expert);
        routes.at<float>(token, 1, slot) = score;
      }
      filled += __popc(lanes);
      for (unsigned left = lanes; left != 0; left &= left - 1) {
        sum += __shfl_sync(kAllLanes, score, __ffs(static_cast<int>(left)) - 1);
      }
    }
    __syncwarp();
    for (int64_t slot = threadIdx.x; normalise && slot < routes.width; slot += kWarp) {
      routes.at<float>(token, 1, slot) /= sum;
    }
  });
}

void route(const KernelCall& call) {
  launch(call, route_kernel, {call.tokens, kWarp}, View(call.inputs[0]), View(call.output),
         call.parameters<Route>().normalise);
}

void expert_sum(const KernelCall& call) {
  const View x(call.inputs[0]);
  const View routes(call.inputs[1]);
  const View output(call.output);
  for_each_element(call, call.tokens, output.width, [=] __device__(int64_t token, Columns columns) {
    const auto weigh = [&](int64_t i) {
      float sum = 0;
      for (int64_t slot = 0; slot < routes.width; ++slot) {
        sum = math::fma(x.at<const float>(token, slot, i), routes.at<const float>(token, 1, slot),
                        sum);
      }
      return sum;
    };
    columns.map(weigh, [&](int64_t i, float sum) { output.at<float>(token, i) = sum; });
  });
}

}  // namespace

void add_routing_kernels(Kernels& kernels) {
  kernels.push_back({.op = Route::kName, .run = route});
  kernels.push_back({.op = ExpertSum::kName, .run = expert_sum});
}

}  // namespace lockstep::cuda
