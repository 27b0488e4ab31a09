#include "engine/inference/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <gmock/gmock.h>

#include "engine/base/testing.h"
#include "engine/math/random.h"
#include "engine/math/scalar.h"

namespace lockstep {
namespace {

using math::kInfinity;
using testing::ElementsAre;
using testing::HasSubstr;
using Logits = std::vector<float>;

/// In steps of 1/4, so that there are ties.
Logits random_logits(size_t count, uint64_t seed, float spread = 2) {
  math::Random random(seed, "logits");
  Logits logits(count);
  for (float& logit : logits) {
    logit = std::round(4 * spread * random.normal()) / 4;
  }
  return logits;
}

/// The textbook way: sort, cut, and use the C library.
std::vector<double> probabilities(const Logits& logits, const Sampling& sampling) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t token) { return logits[token]; });
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(order)) {
    order.resize(sampling.top_k);
  }
  const auto odds = [&](size_t token) {
    return std::exp(double{logits[token]} - logits[order[0]]);
  };
  double total = 0;
  for (const size_t token : order) {
    total += odds(token);
  }
  std::vector<double> result(logits.size());
  double before = 0;
  for (const size_t token : order) {
    if (before > 0 && (before >= sampling.top_p * total || odds(token) < sampling.min_p)) {
      break;
    }
    before += odds(token);
    result[token] = std::pow(odds(token), 1.0 / sampling.temperature);
  }
  const double sum = std::accumulate(result.begin(), result.end(), 0.0);
  for (double& probability : result) {
    probability /= sum;
  }
  return result;
}

std::set<Token> ever_drawn(const Logits& logits, const Sampling& sampling) {
  std::set<Token> drawn;
  for (int64_t index = 0; index < 500; ++index) {
    drawn.insert(sample(logits, sampling, index));
  }
  return drawn;
}

/// Standard deviations by which Pearson's statistic exceeds its mean. Rare tokens share a bin.
double surprise(const std::vector<int64_t>& counts, const std::vector<double>& expected) {
  const auto draws = static_cast<double>(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
  std::vector<std::pair<double, double>> bins(1);
  for (size_t token = 0; token < counts.size(); ++token) {
    auto& [found, mean] = draws * expected[token] < 10 ? bins.front() : bins.emplace_back();
    found += static_cast<double>(counts[token]);
    mean += draws * expected[token];
  }
  double statistic = 0;
  for (const auto& [found, mean] : bins) {
    statistic += found == mean ? 0 : (found - mean) * (found - mean) / mean;
  }
  const auto freedom = static_cast<double>(bins.size() - 1);
  return (statistic - freedom) / std::sqrt(2 * freedom);
}

constexpr std::array<Sampling, 7> kSettings = {
    {{1}, {0.6F}, {3}, {1.5F, 12}, {1.5F, 0, 0.8F}, {0.7F, 0, 1, 0.05F}, {2, 30, 0.9F, 0.03F}}};

TEST(Sampling, FollowsItsDistributionOverIndicesAndOverSeeds) {
  const Logits logits = random_logits(100, 1);
  for (Sampling sampling : kSettings) {
    for (const bool over_seeds : {false, true}) {
      std::vector<int64_t> counts(logits.size());
      for (int64_t draw = 0; draw < 20'000; ++draw) {
        sampling.seed = over_seeds ? draw : 7;
        ++counts.at(sample(logits, sampling, over_seeds ? 0 : draw));
      }
      EXPECT_LT(surprise(counts, probabilities(logits, sampling)), 4) << sampling.temperature;
      Sampling warmer = sampling;
      warmer.temperature *= 1.25F;
      EXPECT_GT(surprise(counts, probabilities(logits, warmer)), 8) << sampling.temperature;
    }
  }
}

TEST(Sampling, DrawsAtNeighbouringIndicesAreIndependent) {
  const Logits flat(8, 0.0F);
  std::vector<int64_t> pairs(64);
  for (int64_t index = 0; index < 20'000; index += 2) {
    ++pairs.at(8 * sample(flat, {1}, index) + sample(flat, {1}, index + 1));
  }
  EXPECT_LT(surprise(pairs, std::vector<double>(64, 1.0 / 64)), 4);
}

TEST(Sampling, PicksTheTokenThatSortingPicks) {
  for (const size_t vocabulary : {1, 2, 25, 257, 5000, 151'936}) {
    for (const Sampling& sampling : kSettings) {
      const Logits logits = random_logits(vocabulary, vocabulary + sampling.top_k, 4);
      std::vector<double> cumulative = probabilities(logits, sampling);
      std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
      math::Random random(sampling.seed, "sample");
      for (int64_t index = 0; index < (vocabulary > 5000 ? 5 : 200); ++index) {
        ASSERT_EQ(sample(logits, sampling, index),
                  std::ranges::upper_bound(cumulative, random.uniform()) - cumulative.begin())
            << vocabulary << " tokens at " << sampling.temperature << ", draw " << index;
      }
    }
  }
}

TEST(Sampling, RanksTheLowerOfEqualTokensFirst) {
  const Logits logits = {-kInfinity, 0.0F, -0.0F, 0.0F, 0.0F};
  EXPECT_THAT(ever_drawn(logits, {}), ElementsAre(1));
  EXPECT_THAT(ever_drawn(logits, {.temperature = 1, .top_k = 2}), ElementsAre(1, 2));
  EXPECT_THAT(ever_drawn(logits, {.temperature = 1, .top_p = 0}), ElementsAre(1));
  EXPECT_THAT(ever_drawn(logits, {.temperature = 1, .top_p = 0.75F}), ElementsAre(1, 2, 3));
  EXPECT_THAT(ever_drawn(logits, {.temperature = 1, .min_p = 1}), ElementsAre(1, 2, 3, 4));
}

TEST(Sampling, DefinesWhatIsNotFiniteOrIsExtreme) {
  for (const Sampling& sampling : kSettings) {
    EXPECT_THAT(ever_drawn({NAN, 1, -kInfinity, 1}, sampling), ElementsAre(1, 3));
    EXPECT_THAT(ever_drawn({NAN, 1, kInfinity, kInfinity}, sampling), ElementsAre(2));
    EXPECT_THAT(ever_drawn({-kInfinity, NAN}, sampling), ElementsAre(0));
    EXPECT_THAT(ever_drawn({NAN, NAN}, sampling), ElementsAre(0));
    EXPECT_THAT(ever_drawn({-3e38F, 3e38F, 3e38F}, sampling), ElementsAre(1, 2));
    EXPECT_THAT(ever_drawn({-3e38F, -3.1e38F, -3e38F}, sampling), ElementsAre(0, 2));
  }
  EXPECT_THAT(ever_drawn({1, 1.0000001F, -5}, {1e-45F}), ElementsAre(1));
  EXPECT_THAT(ever_drawn({1, -1e30F, -kInfinity}, {3e38F}), ElementsAre(0, 1));
}

TEST(Sampling, NamesASettingOutsideItsRange) {
  const auto verdict = [](const Sampling& sampling) {
    return refusal([&] { sample(Logits{1, 2}, sampling, 0); });
  };
  for (const float temperature : {-1.0F, kInfinity, NAN}) {
    EXPECT_THAT(verdict({temperature}), HasSubstr("temperature"));
  }
  EXPECT_THAT(verdict({.top_k = -1}), HasSubstr("top_k"));
  EXPECT_THAT(verdict({.top_p = 1.5F}), HasSubstr("top_p"));
  EXPECT_THAT(verdict({.min_p = NAN}), HasSubstr("min_p"));
  EXPECT_THAT(refusal([] { sample({}, {}, 0); }), HasSubstr("logits, got 0"));
}

}  // namespace
}  // namespace lockstep
