#include "harness/explain/experts.h"

#include <algorithm>
#include <cmath>

#include "engine/math/routing.h"

namespace lockstep {
namespace {

std::span<const float> numbers_in(const Tensor& routes, int64_t chosen, int64_t row) {
  return routes.values<float>().subspan(row * 2 * chosen, chosen);
}

int64_t rows_in(const Tensor& routes, int64_t chosen) {
  return routes.shape().elements() / (2 * chosen);
}

Tensor matrix_of(const Tensor& weights, int64_t expert) {
  Tensor matrix(TensorType{weights.type().dtype, {weights.shape()[1], weights.shape()[2]}});
  const int64_t bytes = matrix.type().bytes();
  std::ranges::copy(std::span(weights.bytes()).subspan(expert * bytes, bytes), matrix.data());
  return matrix;
}

}  // namespace

std::vector<float> route_weights(const Route& route, const Tensor& routes) {
  std::vector<float> weights;
  for (int64_t row = 0; row < rows_in(routes, route.chosen); ++row) {
    const auto own = routes.values<float>().subspan((row * 2 + 1) * route.chosen, route.chosen);
    weights.insert(weights.end(), own.begin(), own.end());
  }
  return weights;
}

std::vector<int64_t> changed_routes(const Route& route, const Both<Tensor>& routes) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < rows_in(routes[0], route.chosen); ++row) {
    if (!std::ranges::equal(std::as_bytes(numbers_in(routes[0], route.chosen, row)),
                            std::as_bytes(numbers_in(routes[1], route.chosen, row)))) {
      rows.push_back(row);
    }
  }
  return rows;
}

RouteChoice route_choice(const Route& route, const Tensor& routes, const Tensor& scores,
                         int64_t row) {
  const int64_t experts = scores.shape().width();
  RouteChoice choice;
  for (const float number : numbers_in(routes, route.chosen, row)) {
    choice.experts.push_back(math::routed_expert(number, experts));
  }
  double worst_chosen = HUGE_VAL;
  double best_other = -HUGE_VAL;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const double score = scores.values<float>()[row * experts + expert];
    if (std::ranges::count(choice.experts, expert) == 0) {
      best_other = std::max(best_other, score);
    } else if (std::isnan(score) || score < worst_chosen) {
      worst_chosen = score;
    }
  }
  choice.margin = worst_chosen - best_other;
  return choice;
}

ExpertProduct expert_product(const Inquiry& inquiry, const Site& site, const Side& side,
                             const Element& element) {
  const Operand& weights = site.problem.operands[0];
  const Tensor& x = site.problem.operands[1].tensor;
  const Tensor& routes = site.problem.operands[2].tensor;
  const Shape& shape = weights.tensor.shape();
  const int64_t chosen = routes.shape().width();
  const auto expert_of = [&](int64_t assignment) {
    return math::routed_expert(numbers_in(routes, chosen, assignment / chosen)[assignment % chosen],
                               shape[0]);
  };
  const int64_t target = element.row * chosen + element.column / shape[1];
  const Stretch batch = batch_holding(site, side, element.row);

  std::vector<float> gathered;
  Element inner{.column = element.column % shape[1]};
  for (int64_t index = batch.first * chosen; index < (batch.first + batch.rows) * chosen; ++index) {
    if (expert_of(index) == expert_of(target)) {
      const int64_t line = x.shape().rank() == 3 ? index : index / chosen;
      const auto values = x.values<float>().subspan(line * shape[2], shape[2]);
      gathered.insert(gathered.end(), values.begin(), values.end());
      inner.row += index < target ? 1 : 0;
    }
  }
  const int64_t members = std::ssize(gathered) / shape[2];
  Problem product{Matmul{},
                  {{weights.kind, matrix_of(weights.tensor, expert_of(target))},
                   {Operand::Kind::kPerToken,
                    Tensor::from_floats({DType::kF32, {members, shape[2]}}, gathered)}}};

  // A `place` rule for the experts would not catch a matmul, and their rows are never split.
  Setup setup = side.setup.without("place").without_plan().with_devices_of({});
  setup.set("backend", side.runtime->backend_for(site.problem.node()).name);
  return {{std::move(product), Layout::kContiguous, site.random_inputs},
          inquiry.side(setup).with_batch(members),
          inner};
}

}  // namespace lockstep
