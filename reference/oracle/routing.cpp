// The ops that make or read routes, except expert_matmul.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// Of a row of [tokens, chosen, width], among the experts that `table` has.
int64_t expert_of(const Array& routes, int64_t row, const Array& table) {
  const double number = routes.row(row / routes.width() * 2)[row % routes.width()];
  return number > 0
             ? static_cast<int64_t>(std::min(number, static_cast<double>(table.shape()[0] - 1)))
             : 0;
}

}  // namespace

std::vector<int64_t> ranking(std::span<const double> scores) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return scores[a] > scores[b] || (std::isnan(scores[b]) && !std::isnan(scores[a]));
  });
  return order;
}

/// Which of two groups is better is part of the op's definition, so their sums round as it says.
std::vector<double> group_scores(const Route& op, std::span<const double> scores) {
  const size_t size = scores.size() / op.groups;
  std::vector<double> sums;
  for (size_t first = 0; first < scores.size(); first += size) {
    const std::vector<int64_t> order = ranking(scores.subspan(first, size));
    double sum = 0;
    for (const int64_t member : std::span(order).first(min64(op.group_top, std::ssize(order)))) {
      sum += std::isnan(scores[first + member]) ? -HUGE_VAL : scores[first + member];
    }
    sums.push_back(round_to_f32(sum));
  }
  return sums;
}

std::vector<int64_t> ranking_within(const Route& op, std::span<const double> scores,
                                    std::span<const int64_t> groups) {
  std::vector<int64_t> experts = ranking(scores);
  std::erase_if(experts, [&](int64_t expert) {
    return std::ranges::count(groups, expert * op.groups / std::ssize(scores)) == 0;
  });
  return experts;
}

std::vector<int64_t> candidates(const Route& op, std::span<const double> scores) {
  if (op.groups == 1) {
    return ranking(scores);
  }
  const std::vector<int64_t> groups = ranking(group_scores(op, scores));
  return ranking_within(op, scores, std::span(groups).first(op.chosen_groups));
}

/// The choice is exact. A normalised weight has the error of a short sum, and one division.
Truth compute(const Route& op, const Request& inputs) {
  const Array& scores = inputs[0];
  Truth truth = blank({scores.rows(), 2, op.chosen});
  for (int64_t token = 0; token < scores.rows(); ++token) {
    std::vector<int64_t> experts =
        candidates(op, {scores.row(token), static_cast<size_t>(scores.width())});
    const double* score = inputs.inputs.back()->row(token);
    std::sort(experts.begin(), experts.begin() + op.chosen);
    double sum = 0;
    double magnitude = 0;
    for (int64_t slot = 0; slot < op.chosen; ++slot) {
      sum += score[experts[slot]];
      magnitude += std::abs(score[experts[slot]]);
    }
    const double sum_error = roundings(static_cast<double>(op.chosen)) * magnitude / std::abs(sum);
    const double relative = sum_error < 1 ? (sum_error + kUnit) / (1 - sum_error) : HUGE_VAL;
    for (int64_t slot = 0; slot < op.chosen; ++slot) {
      const int64_t at = (2 * token + 1) * op.chosen + slot;
      const double weight = score[experts[slot]] / (op.normalise ? sum : 1);
      truth.result.values[at - op.chosen] = static_cast<double>(experts[slot]);
      truth.result.values[at] = weight;
      truth.bounds[at] = op.normalise && weight != 0 ? relative * std::abs(weight) + kUnderflow : 0;
    }
  }
  return truth;
}

Truth compute(const IdentityRoutes& op, const Request& inputs) {
  Truth truth = blank({inputs[0].width(), 2, op.count});
  for (int64_t i = 0; i < std::ssize(truth.bounds); ++i) {
    truth.result.values[i] = static_cast<double>(i / op.count % 2 == 0 ? i % op.count : 1);
  }
  return truth;
}

Truth compute(const ExpertBias& /*op*/, const Request& inputs) {
  Array biases{inputs[0].type};
  for (int64_t row = 0; row < inputs[0].rows(); ++row) {
    const double* bias = inputs[1].row(expert_of(inputs[2], row, inputs[1]));
    biases.values.insert(biases.values.end(), bias, bias + biases.width());
  }
  return compute(Add{}, {{&inputs[0], &biases}, inputs.declared, inputs.pool});
}

Truth compute(const ExpertSum& /*op*/, const Request& inputs) {
  const Array& x = inputs[0];
  const int64_t chosen = x.shape()[1];
  const bool is_scaled = inputs.inputs.size() > 2;
  Truth truth = blank({x.shape()[0], x.width()});
  for (int64_t row = 0; row < x.rows(); ++row) {
    const int64_t token = row / chosen;
    const double weight = inputs[1].row(2 * token + 1)[row % chosen] *
                          (is_scaled ? inputs[2].values[expert_of(inputs[1], row, inputs[2])] : 1);
    for (int64_t i = 0; i < x.width(); ++i) {
      const double term = x.row(row)[i] * weight;
      truth.result.values[token * x.width() + i] += term;
      truth.bounds[token * x.width() + i] +=
          roundings(static_cast<double>(chosen + (is_scaled ? 1 : 0))) * std::abs(term) +
          kUnderflow;
    }
  }
  return truth;
}

}  // namespace lockstep::oracle
