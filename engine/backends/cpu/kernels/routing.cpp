// The ops that make or read routes, except expert_matmul.
#include "engine/math/routing.h"

#include <algorithm>
#include <array>

#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/scalar.h"

namespace lockstep::cpu {
namespace {

/// The rank of the last one that is chosen, of `count` whose ranks all differ or are zero.
template <typename RankOf>
uint64_t lowest_chosen_rank(int64_t count, int64_t chosen, const RankOf& rank_of) {
  uint64_t limit = ~uint64_t{0};
  for (int64_t round = 0; round < chosen; ++round) {
    uint64_t best = 0;
    for (int64_t index = 0; index < count; ++index) {
      const uint64_t rank = rank_of(index);
      best = rank < limit ? std::max(best, rank) : best;
    }
    limit = best;
  }
  return limit;
}

/// A bit for each group whose experts can be chosen.
uint32_t open_groups(const Route& op, Row<const float> scores) {
  std::array<uint64_t, Route::kMaxGroups> ranks{};
  for (int64_t group = 0; group < op.groups; ++group) {
    ranks[group] = math::group_rank(scores, group, scores.size / op.groups, op.group_top);
  }
  const uint64_t lowest =
      lowest_chosen_rank(op.groups, op.chosen_groups, [&](int64_t group) { return ranks[group]; });
  uint32_t open = 0;
  for (int64_t group = 0; group < op.groups; ++group) {
    open |= ranks[group] >= lowest ? 1U << group : 0;
  }
  return open;
}

void route_scalar(const KernelCall& call) {
  const auto& op = call.parameters<Route>();
  for_each_row(call, call.inputs[0].shape, [&](int64_t token) {
    const auto scores = call.inputs[0].row<const float>(token);
    const auto given = call.inputs[call.input_count - 1].row<const float>(token);
    const auto numbers = call.output.row<float>(2 * token);
    const auto weights = call.output.row<float>(2 * token + 1);
    const uint32_t open = op.groups > 1 ? open_groups(op, scores) : 1;
    const auto rank_of = [&](int64_t expert) {
      const bool is_open = op.groups == 1 || (open >> (expert * op.groups / scores.size) & 1U) != 0;
      return is_open ? math::expert_rank(scores[expert], expert) : 0;
    };
    const uint64_t lowest = lowest_chosen_rank(scores.size, op.chosen, rank_of);
    float sum = 0;
    for (int64_t expert = 0, slot = 0; expert < scores.size; ++expert) {
      if (rank_of(expert) >= lowest) {
        numbers[slot] = static_cast<float>(expert);
        weights[slot++] = given[expert];
        sum += given[expert];
      }
    }
    for (int64_t slot = 0; op.normalise && slot < op.chosen; ++slot) {
      weights[slot] /= sum;
    }
  });
}

void identity_routes_scalar(const KernelCall& call) {
  for (int64_t token = 0; token < call.tokens; ++token) {
    for (int64_t slot = 0; slot < call.output.shape.width(); ++slot) {
      call.output.at<float>(token, 0, slot) = static_cast<float>(slot);
      call.output.at<float>(token, 1, slot) = 1;
    }
  }
}

/// The expert of an assignment, among those that `table` has a row or a value for.
int64_t expert_of(const TensorView& routes, int64_t assignment, const TensorView& table) {
  const int64_t chosen = routes.shape.width();
  return math::routed_expert(routes.at<const float>(assignment / chosen, 0, assignment % chosen),
                             table.shape[0]);
}

void expert_bias_scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto x = call.inputs[0].row<const float>(row);
    const auto bias =
        call.inputs[1].row<const float>(expert_of(call.inputs[2], row, call.inputs[1]));
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = x[i] + bias[i];
    }
  });
}

void expert_bias_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& biases = call.inputs[1];
  for_each_row(call, call.output.shape, [&](int64_t row) {
    routines.add(dense_row(call.inputs[0], row),
                 dense_row(biases, expert_of(call.inputs[2], row, biases)),
                 dense_row(call.output, row), biases.shape.width());
  });
}

/// Of an expert_sum.
float weight_of(const KernelCall& call, int64_t token, int64_t slot) {
  const TensorView& routes = call.inputs[1];
  const TensorView& scales = call.inputs[2];
  const float weight = routes.at<const float>(token, 1, slot);
  return call.input_count < 3 ? weight
                              : weight * scales.at<const float>(expert_of(
                                             routes, token * routes.shape.width() + slot, scales));
}

void expert_sum_scalar(const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  for_each_row(call, call.output.shape, [&](int64_t token) {
    for (int64_t i = 0; i < x.shape[2]; ++i) {
      float sum = 0;
      for (int64_t slot = 0; slot < x.shape[1]; ++slot) {
        sum = math::fma(x.at<const float>(token, slot, i), weight_of(call, token, slot), sum);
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
      routines.add_scaled(&x.at<const float>(token, slot), weight_of(call, token, slot), y,
                          x.shape[2]);
    }
  });
}

bool sums_dense_rows(const KernelCall& call) {
  return call.inputs[0].has_dense_rows() && call.output.has_dense_rows();
}

bool adds_dense_rows(const KernelCall& call) {
  return sums_dense_rows(call) && call.inputs[1].has_dense_rows();
}

}  // namespace

void add_routing_kernels(KernelTable& table) {
  table.add_scalar({.op = Route::kName, .run = route_scalar});
  table.add_scalar({.op = IdentityRoutes::kName, .run = identity_routes_scalar});
  table.add_vectors({.op = ExpertBias::kName, .accepts = adds_dense_rows}, expert_bias_vector);
  table.add_scalar({.op = ExpertBias::kName, .run = expert_bias_scalar});
  table.add_vectors({.op = ExpertSum::kName, .accepts = sums_dense_rows}, expert_sum_vector);
  table.add_scalar({.op = ExpertSum::kName, .run = expert_sum_scalar});
}

}  // namespace lockstep::cpu
