// route and expert_sum.
#include "engine/math/routing.h"

#include <algorithm>

#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/scalar.h"

namespace lockstep::cpu {
namespace {

/// The rank of the last expert that is chosen.
uint64_t lowest_chosen_rank(Row<const float> scores, int64_t chosen) {
  uint64_t limit = ~uint64_t{0};
  for (int64_t round = 0; round < chosen; ++round) {
    uint64_t best = 0;
    for (int64_t expert = 0; expert < scores.size; ++expert) {
      const uint64_t rank = math::expert_rank(scores[expert], expert);
      best = rank < limit ? std::max(best, rank) : best;
    }
    limit = best;
  }
  return limit;
}

void route_scalar(const KernelCall& call) {
  const auto& op = call.parameters<Route>();
  for_each_row(call, call.inputs[0].shape, [&](int64_t token) {
    const auto scores = call.inputs[0].row<const float>(token);
    const auto numbers = call.output.row<float>(2 * token);
    const auto weights = call.output.row<float>(2 * token + 1);
    const uint64_t lowest = lowest_chosen_rank(scores, op.chosen);
    float sum = 0;
    for (int64_t expert = 0, slot = 0; expert < scores.size; ++expert) {
      if (math::expert_rank(scores[expert], expert) >= lowest) {
        numbers[slot] = static_cast<float>(expert);
        weights[slot++] = scores[expert];
        sum += scores[expert];
      }
    }
    for (int64_t slot = 0; op.normalise && slot < op.chosen; ++slot) {
      weights[slot] /= sum;
    }
  });
}

void expert_sum_scalar(const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  for_each_row(call, call.output.shape, [&](int64_t token) {
    for (int64_t i = 0; i < x.shape[2]; ++i) {
      float sum = 0;
      for (int64_t slot = 0; slot < x.shape[1]; ++slot) {
        sum = math::fma(x.at<const float>(token, slot, i),
                        call.inputs[1].at<const float>(token, 1, slot), sum);
      }
      call.output.at<float>(token, i) = sum;
    }
  });
}

void expert_sum_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  for_each_row(call, call.output.shape, [&](int64_t token) {
    float* y = dense_row(call.output, token);
    std::fill_n(y, x.shape[2], 0.0F);
    for (int64_t slot = 0; slot < x.shape[1]; ++slot) {
      routines.add_scaled(&x.at<const float>(token, slot),
                          call.inputs[1].at<const float>(token, 1, slot), y, x.shape[2]);
    }
  });
}

bool sums_dense_rows(const KernelCall& call) {
  return call.inputs[0].has_dense_rows() && call.output.has_dense_rows();
}

}  // namespace

void add_routing_kernels(KernelTable& table) {
  table.add_scalar({.op = Route::kName, .run = route_scalar});
  table.add_vectors({.op = ExpertSum::kName, .accepts = sums_dense_rows}, expert_sum_vector);
  table.add_scalar({.op = ExpertSum::kName, .run = expert_sum_scalar});
}

}  // namespace lockstep::cpu
