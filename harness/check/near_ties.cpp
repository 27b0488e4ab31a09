#include "harness/check/near_ties.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "harness/check/quantile.h"

namespace lockstep {
namespace {

double log_of(double score) {
  return std::log(std::max(score, 1e-300));
}

}  // namespace

std::vector<int64_t> ranking(const oracle::Array& scores, int64_t token) {
  std::vector<int64_t> experts = index_range(0, scores.width());
  std::ranges::stable_sort(experts, std::greater<>(),
                           [&](int64_t expert) { return scores.row(token)[expert]; });
  return experts;
}

void force(std::span<const int64_t> experts, int64_t token, oracle::Array& scores) {
  for (int64_t expert = 0; expert < scores.width(); ++expert) {
    if (std::ranges::count(experts, expert) == 0) {
      scores.values[token * scores.width() + expert] = -HUGE_VAL;
    }
  }
}

std::vector<double> tie_margins(const oracle::Array& truth, const oracle::Array& imitated) {
  constexpr double kDeviations = 8;
  std::vector<double> margins(truth.rows());
  for (int64_t token = 0; token < truth.rows(); ++token) {
    double squares = 0;
    for (int64_t expert = 0; expert < truth.width(); ++expert) {
      squares +=
          std::pow(log_of(imitated.row(token)[expert]) - log_of(truth.row(token)[expert]), 2);
    }
    margins[token] = kDeviations * std::sqrt(squares / static_cast<double>(truth.width()));
  }
  const double usual = quantile(margins, 0.5);
  for (double& margin : margins) {
    margin = std::max(margin, usual);
  }
  return margins;
}

Choices other_choices(const Router& router, const oracle::Array& scores, int64_t token,
                      const TieMargins& margins) {
  constexpr int64_t kMostEachWay = 3;
  const std::vector<int64_t> experts = ranking(scores, token);
  const int64_t chosen = router.chosen();
  const int64_t first = max64(chosen - kMostEachWay, 0);
  const int64_t count = min64(chosen + kMostEachWay, scores.width()) - first;
  std::multimap<double, std::vector<int64_t>> by_gap;
  // A set bit takes that one of the `count` experts at the boundary. The first mask is the truth's.
  for (uint32_t mask = 1U << (chosen - first); mask < 1U << count; ++mask) {
    const auto score = [&](int64_t bit) { return log_of(scores.row(token)[experts[first + bit]]); };
    if (std::popcount(mask) != chosen - first) {
      continue;
    }
    const double gap = score(std::countr_one(mask)) - score(std::bit_width(mask) - 1);
    if (gap < margins.at(router)[token]) {
      std::vector<int64_t>& choice =
          by_gap.emplace(gap, std::vector(experts.begin(), experts.begin() + first))->second;
      for (uint32_t left = mask; left != 0; left &= left - 1) {
        choice.push_back(experts[first + std::countr_zero(left)]);
      }
    }
  }
  Choices choices;
  for (auto& [gap, choice] : by_gap) {
    choices.push_back(std::move(choice));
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
