#include "harness/check/near_ties.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "harness/check/quantile.h"
#include "reference/oracle/ops.h"

namespace lockstep {
namespace {

constexpr int64_t kMostEachWay = 3;

using ChoicesByGap = std::multimap<double, std::vector<int64_t>>;

double level_of(const Router& router, double score) {
  return router.is_biased() ? score : std::log(std::max(score, 1e-300));
}

std::span<const double> row_of(const oracle::Array& scores, int64_t token) {
  return {scores.row(token), static_cast<size_t>(scores.width())};
}

/// The other sets of `chosen` that a gap of less than `margin` allows. `order` is by falling score.
ChoicesByGap near_sets(const Router& router, std::span<const double> scores,
                       const std::vector<int64_t>& order, int64_t chosen, double margin) {
  const int64_t first = max64(chosen - kMostEachWay, 0);
  const int64_t count = min64(chosen + kMostEachWay, std::ssize(order)) - first;
  const auto level = [&](int64_t bit) { return level_of(router, scores[order[first + bit]]); };
  ChoicesByGap by_gap;
  // A set bit takes that one of the `count` at the boundary. The first mask is the truth's.
  for (uint32_t mask = 1U << (chosen - first); mask < 1U << count; ++mask) {
    if (std::popcount(mask) != chosen - first) {
      continue;
    }
    const double gap = level(std::countr_one(mask)) - level(std::bit_width(mask) - 1);
    if (gap < margin) {
      std::vector<int64_t>& choice =
          by_gap.emplace(gap, std::vector(order.begin(), order.begin() + first))->second;
      for (uint32_t left = mask; left != 0; left &= left - 1) {
        choice.push_back(order[first + std::countr_zero(left)]);
      }
    }
  }
  return by_gap;
}

/// Adds what a near tie between groups of experts allows. A sum of two scores strays further.
void add_other_groups(const Router& router, std::span<const double> scores, double margin,
                      ChoicesByGap& by_gap) {
  const Route& op = router.op();
  const std::vector<double> sums = oracle::group_scores(op, scores);
  for (const auto& [gap, groups] : near_sets(router, sums, oracle::ranking(sums), op.chosen_groups,
                                             margin * std::sqrt(op.group_top))) {
    const std::vector<int64_t> order = oracle::ranking_within(op, scores, groups);
    by_gap.emplace(gap, std::vector(order.begin(), order.begin() + op.chosen));
    for (auto& [more, experts] : near_sets(router, scores, order, op.chosen, margin)) {
      by_gap.emplace(gap + more, std::move(experts));
    }
  }
}

}  // namespace

std::vector<int64_t> choice_of(const Router& router, const oracle::Array& scores, int64_t token) {
  std::vector<int64_t> experts = oracle::candidates(router.op(), row_of(scores, token));
  experts.resize(router.op().chosen);
  return experts;
}

/// Where the weights are another operand, the scores can be any that pick the experts' groups too.
void force(const Router& router, std::span<const int64_t> experts, int64_t token,
           oracle::Array& scores) {
  for (int64_t expert = 0; expert < scores.width(); ++expert) {
    double& score = scores.values[token * scores.width() + expert];
    const bool is_chosen = std::ranges::count(experts, expert) > 0;
    if (router.node->inputs.size() > 1) {
      score = is_chosen ? 1 : 0;
    } else if (!is_chosen) {
      score = -HUGE_VAL;
    }
  }
}

/// A sigmoid is flat for most experts of a trained model, so there only the best ones count.
std::vector<double> tie_margins(const Router& router, const oracle::Array& truth,
                                const oracle::Array& imitated) {
  constexpr double kDeviations = 8;
  std::vector<double> margins(truth.rows());
  for (int64_t token = 0; token < truth.rows(); ++token) {
    std::vector<int64_t> experts = index_range(0, truth.width());
    if (router.is_biased()) {
      experts = oracle::ranking(row_of(truth, token));
      experts.resize(min64(truth.width(), 2 * (router.op().chosen + kMostEachWay)));
    }
    double squares = 0;
    for (const int64_t expert : experts) {
      squares += std::pow(level_of(router, imitated.row(token)[expert]) -
                              level_of(router, truth.row(token)[expert]),
                          2);
    }
    margins[token] = kDeviations * std::sqrt(squares / static_cast<double>(experts.size()));
  }
  const double usual = quantile(margins, 0.5);
  for (double& margin : margins) {
    margin = std::max(margin, usual);
  }
  return margins;
}

Choices other_choices(const Router& router, const oracle::Array& scores, int64_t token,
                      const TieMargins& margins) {
  const Route& op = router.op();
  const std::span<const double> row = row_of(scores, token);
  const double margin = margins.at(router)[token];
  const std::vector<int64_t> order = oracle::candidates(op, row);
  ChoicesByGap by_gap = near_sets(router, row, order, op.chosen, margin);
  if (op.groups > 1) {
    add_other_groups(router, row, margin, by_gap);
  }
  // Other groups may come to the same experts.
  std::set<std::set<int64_t>> seen = {{order.begin(), order.begin() + op.chosen}};
  Choices choices;
  for (auto& [gap, choice] : by_gap) {
    if (seen.emplace(choice.begin(), choice.end()).second) {
      choices.push_back(std::move(choice));
    }
  }
  return choices;
}

std::vector<Routes::value_type> choices_at_ties(const Scores& all, const Routes& routes,
                                                const TieMargins& margins) {
  std::vector<Routes::value_type> choices;
  for (const auto& [router, scores] : all) {
    for (int64_t token = 0; token < scores.rows(); ++token) {
      if (routes.contains({router, token})) {
        choices.push_back({{router, token}, {}});
      }
      for (const std::vector<int64_t>& experts : other_choices(router, scores, token, margins)) {
        choices.push_back({{router, token}, experts});
      }
    }
  }
  return choices;
}

}  // namespace lockstep
