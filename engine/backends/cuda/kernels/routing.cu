// The ops that make or read routes, except expert_matmul.
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/kernels/table.h"
#include "engine/math/routing.h"
#include "engine/math/scalar.h"

namespace lockstep::cuda {
namespace {

/// The rank of the last one that is chosen, in every lane, of `count` whose ranks all differ or are
/// zero. A lane is asked for every 32nd.
template <typename RankOf>
__device__ uint64_t lowest_chosen_rank(int count, int64_t chosen, const RankOf& rank_of) {
  uint64_t limit = ~uint64_t{0};
  for (int64_t round = 0; round < chosen; ++round) {
    uint64_t best = 0;
    for (auto index = static_cast<int>(threadIdx.x); index < count; index += kWarp) {
      const uint64_t rank = rank_of(index);
      best = rank < limit ? max(best, rank) : best;
    }
    for (int half = kWarp / 2; half > 0; half /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, half));
    }
    limit = best;
  }
  return limit;
}

/// A bit for each group whose experts can be chosen. A lane has one group.
__device__ unsigned open_groups(const Route& op, Line<const float> scores, int size) {
  static_assert(Route::kMaxGroups == kWarp);
  const uint64_t own =
      threadIdx.x < op.groups ? math::group_rank(scores, threadIdx.x, size, op.group_top) : 0;
  const uint64_t lowest =
      lowest_chosen_rank(kWarp, op.chosen_groups, [&](int /*group*/) { return own; });
  return __ballot_sync(kAllLanes, own >= lowest);
}

/// A task is a token, for one warp.
__global__ void route_kernel(int64_t tokens, View input, View weights, View routes, Route op) {
  const auto experts = static_cast<int>(input.width);
  const int size = experts / static_cast<int>(op.groups);
  for_each_task(tokens, [&](int64_t token) {
    const auto scores = input.row<const float>(token);
    const unsigned open = op.groups > 1 ? open_groups(op, scores, size) : 1;
    const auto rank_of = [&](int expert) {
      const bool is_open = op.groups == 1 || (open >> (expert / size) & 1U) != 0;
      return is_open ? math::expert_rank(scores[expert], expert) : 0;
    };
    const uint64_t lowest = lowest_chosen_rank(experts, routes.width, rank_of);
    int64_t filled = 0;
    float sum = 0;
    for (int first = 0; first < experts; first += kWarp) {
      const int expert = first + static_cast<int>(threadIdx.x);
      const float score = expert < experts ? weights.at<const float>(token, expert) : 0;
      const bool chosen = expert < experts && rank_of(expert) >= lowest;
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
    for (int64_t slot = threadIdx.x; op.normalise && slot < routes.width; slot += kWarp) {
      routes.at<float>(token, 1, slot) /= sum;
    }
  });
}

void route(const KernelCall& call) {
  launch(call, route_kernel, {call.tokens, kWarp}, View(call.inputs[0]),
         View(call.inputs[call.input_count - 1]), View(call.output), call.parameters<Route>());
}

void identity_routes(const KernelCall& call) {
  const View routes(call.output);
  for_each_element(call, call.tokens, routes.width, [=] __device__(int64_t token, Columns slots) {
    slots.for_each([&](int /*n*/, int64_t slot) {
      routes.at<float>(token, 0, slot) = static_cast<float>(slot);
      routes.at<float>(token, 1, slot) = 1;
    });
  });
}

void expert_bias(const KernelCall& call) {
  const View x(call.inputs[0]);
  const View biases(call.inputs[1]);
  const View routes(call.inputs[2]);
  const View output(call.output);
  const auto add_row = [=] __device__(int64_t row, Columns columns) {
    const int64_t token = row / routes.width;
    const int64_t slot = row % routes.width;
    const int64_t expert =
        math::routed_expert(routes.at<const float>(token, 0, slot), biases.shape[0]);
    columns.map(
        [&](int64_t i) {
          return x.at<const float>(token, slot, i) + biases.at<const float>(expert, i);
        },
        [&](int64_t i, float sum) { output.at<float>(token, slot, i) = sum; });
  };
  for_each_element(call, call.output.shape.rows(), output.width, add_row);
}

/// A task is a token's next columns, one for each thread. The terms of several experts are on their
/// way at once.
__global__ void expert_sum_kernel(int64_t tasks, View x, View routes, View scales, View output,
                                  unsigned segments) {
  constexpr int kAtOnce = 8;
  const auto chosen = static_cast<int>(routes.width);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t token = task / segments;
    const int64_t column = task % segments * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int first = 0; first < chosen && column < output.width; first += kAtOnce) {
      float terms[kAtOnce];
      float weights[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        terms[i] = x.at<const float>(token, min(first + i, chosen - 1), column);
        weights[i] = routes.at<const float>(token, 1, min(first + i, chosen - 1));
      }
      if (scales.data != nullptr) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const float number = routes.at<const float>(token, 0, min(first + i, chosen - 1));
          weights[i] *= scales.at<const float>(math::routed_expert(number, scales.width));
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        sum = first + i < chosen ? math::fma(terms[i], weights[i], sum) : sum;
      }
    }
    if (column < output.width) {
      output.at<float>(token, column) = sum;
    }
  });
}

void expert_sum(const KernelCall& call) {
  constexpr unsigned kThreads = 256;
  const int64_t segments = ceil_div(call.output.shape.width(), kThreads);
  launch(call, expert_sum_kernel, {call.tokens * segments, kThreads}, View(call.inputs[0]),
         View(call.inputs[1]), call.input_count > 2 ? View(call.inputs[2]) : View(),
         View(call.output), static_cast<unsigned>(segments));
}

}  // namespace

void add_routing_kernels(Kernels& kernels) {
  kernels.push_back({.op = Route::kName, .run = route});
  kernels.push_back({.op = IdentityRoutes::kName, .run = identity_routes});
  kernels.push_back({.op = ExpertBias::kName, .run = expert_bias});
  kernels.push_back({.op = ExpertSum::kName, .run = expert_sum});
}

}  // namespace lockstep::cuda
