#include "harness/check/bound.h"

#include <cmath>

#include <gmock/gmock.h>

#include "reference/oracle/truth.h"

namespace lockstep {
namespace {

using Floats = std::vector<float>;

BoundScore score_one(float value, double truth, double bound) {
  return score(Floats{value}, {{{}, {truth}}, {bound}}, false);
}

TEST(BoundScore, HoldsUpToTheBound) {
  EXPECT_EQ(score_one(1.5F, 1, 2).worst, 0.25);
  EXPECT_TRUE(score_one(3, 1, 2).holds());
  EXPECT_FALSE(score_one(3.0001F, 1, 2).holds());
  EXPECT_TRUE(score_one(1, 1, 0).holds());
  EXPECT_FALSE(score_one(1.0000001F, 1, 0).holds());
}

TEST(BoundScore, PassesANanOnlyWhereTheOracleHasOne) {
  EXPECT_TRUE(score_one(NAN, NAN, NAN).holds());
  EXPECT_FALSE(score_one(NAN, 1, HUGE_VAL).holds());
  EXPECT_FALSE(score_one(1, NAN, HUGE_VAL).holds());
  EXPECT_FALSE(score_one(2, 1, NAN).holds());
  EXPECT_FALSE(score_one(HUGE_VALF, 1, HUGE_VAL).holds());
  EXPECT_FALSE(score_one(-HUGE_VALF, HUGE_VAL, HUGE_VAL).holds());
  EXPECT_TRUE(score_one(HUGE_VALF, 1e39, 1).holds());
}

TEST(BoundScore, ScoresRmsOnlyOnEnoughRandomInputs) {
  const auto scored = [](size_t count, bool random) {
    const auto all = [&](double value) { return std::vector<double>(count, value); };
    return score(Floats(count, 3), {{{}, all(1)}, all(10), all(1)}, random);
  };
  EXPECT_EQ(scored(256, true).rms, 2);
  EXPECT_FALSE(scored(256, true).holds());
  EXPECT_TRUE(scored(255, true).holds());
  EXPECT_TRUE(scored(256, false).holds());
}

}  // namespace
}  // namespace lockstep
