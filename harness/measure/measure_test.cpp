// The comparators, which everything else trusts.
#include <cmath>

#include <gmock/gmock.h>

#include "harness/measure/fingerprint.h"
#include "harness/measure/judgement.h"
#include "harness/measure/recording.h"
#include "reference/oracle/truth.h"

namespace lockstep {
namespace {

using Floats = std::vector<float>;

Difference between(const Floats& values, const Floats& reference) {
  return compare<float>(values, reference);
}

TEST(Difference, IsZeroOnlyForTheSameBits) {
  const Difference none = between({1, NAN, -HUGE_VALF, 0}, {1, -NAN, -HUGE_VALF, 0});
  EXPECT_EQ(none.values, 4);
  EXPECT_EQ(none.differing, 0);
  EXPECT_EQ(none.relative, 0);
  EXPECT_FALSE(none.first);
  EXPECT_EQ(between({-0.0F}, {0.0F}).differing, 1);
}

TEST(Difference, CountsUlps) {
  EXPECT_EQ(between({std::nextafter(1.0F, 2.0F)}, {1}).max_ulps, 1);
  EXPECT_EQ(between({std::nextafter(-1.0F, 0.0F)}, {-1}).max_ulps, 1);
  EXPECT_EQ(between({2}, {1}).max_ulps, 1 << 23);
  EXPECT_EQ(between({-0x1p-149F}, {0x1p-149F}).max_ulps, 3);
}

TEST(Difference, MeasuresMagnitudesAcrossPieces) {
  DifferenceMeter meter;
  EXPECT_EQ(meter.add<float>(Floats{0, 3}, Floats{0, 3}), 0);
  EXPECT_EQ(meter.add<float>(Floats{0, 5}, Floats{0, 4}), 0.25);
  const Difference difference = meter.result();
  EXPECT_EQ(difference.share, 0.25);
  EXPECT_EQ(difference.max_absolute, 1);
  EXPECT_EQ(difference.max_relative, 0.2);
  EXPECT_EQ(difference.relative, 0.2);
  EXPECT_EQ(difference.first.value_or(Mismatch{}).index, 3);
}

TEST(Difference, NeverLetsANanLookSmall) {
  for (const Difference& difference :
       {between({NAN, 1}, {1, 2}), between({1, 1}, {NAN, 2}), between({HUGE_VALF, 1}, {1, 2})}) {
    EXPECT_EQ(difference.differing, 2);
    EXPECT_EQ(difference.max_absolute, HUGE_VAL);
    EXPECT_EQ(difference.relative, HUGE_VAL);
  }
}

TEST(Difference, SeesErrorBelowAnUlpOfTheTruth) {
  const Difference difference = compare<double>(Floats{1}, std::vector{1 + 0x1p-30});
  EXPECT_EQ(difference.differing, 0);
  EXPECT_EQ(difference.max_absolute, 0x1p-30);
}

TEST(Fingerprint, SeesOrderSignAndOneUlpButNotWhichNan) {
  const auto digest = [](const Floats& values) {
    Digest state;
    return add_rows(state, values, 2).hex();
  };
  const std::string plain = digest({1, 2, 0, NAN});
  EXPECT_EQ(digest({1, 2, 0, -NAN}), plain);
  for (const Floats& other : {Floats{2, 1, 0, NAN}, Floats{0, NAN, 1, 2}, Floats{1, 2, -0.0F, NAN},
                              Floats{1, 2.0000002F, 0, NAN}}) {
    EXPECT_NE(digest(other), plain);
  }
}

Judgement judge_one(float value, double truth, double bound) {
  return judge(Floats{value}, {{{}, {truth}}, {bound}}, false);
}

TEST(Judgement, HoldsUpToTheBound) {
  EXPECT_EQ(judge_one(1.5F, 1, 2).worst, 0.25);
  EXPECT_TRUE(judge_one(3, 1, 2).holds());
  EXPECT_FALSE(judge_one(3.0001F, 1, 2).holds());
  EXPECT_TRUE(judge_one(1, 1, 0).holds());
  EXPECT_FALSE(judge_one(1.0000001F, 1, 0).holds());
}

TEST(Judgement, PassesANanOnlyWhereTheOracleHasOne) {
  EXPECT_TRUE(judge_one(NAN, NAN, NAN).holds());
  EXPECT_FALSE(judge_one(NAN, 1, HUGE_VAL).holds());
  EXPECT_FALSE(judge_one(1, NAN, HUGE_VAL).holds());
  EXPECT_FALSE(judge_one(2, 1, NAN).holds());
  EXPECT_FALSE(judge_one(HUGE_VALF, 1, HUGE_VAL).holds());
  EXPECT_FALSE(judge_one(-HUGE_VALF, HUGE_VAL, HUGE_VAL).holds());
  EXPECT_TRUE(judge_one(HUGE_VALF, 1e39, 1).holds());
}

TEST(Judgement, ScoresRmsOnlyOnEnoughRandomInputs) {
  const auto judged = [](size_t count, bool random) {
    const auto all = [&](double value) { return std::vector<double>(count, value); };
    return judge(Floats(count, 3), {{{}, all(1)}, all(10), all(1)}, random);
  };
  EXPECT_EQ(judged(256, true).rms, 2);
  EXPECT_FALSE(judged(256, true).holds());
  EXPECT_TRUE(judged(255, true).holds());
  EXPECT_TRUE(judged(256, false).holds());
}

/// 400 rows of two logits, the first of which is the target's.
template <typename FirstLogit>
ModelEffect effect_of(const FirstLogit& first_logit) {
  ThreadPool pool(2);
  Recording reference{.layers = {{1, 1}}};
  Recording values{.layers = {{1, 2}}};
  for (int64_t row = 0; row < 400; ++row) {
    reference.logits.insert(reference.logits.end(), {0, 0.5F});
    values.logits.insert(values.logits.end(), {first_logit(row), 0.5F});
    reference.predictions.push_back({row % 4, 0});
  }
  values.predictions = reference.predictions;
  reference.analyse(pool);
  values.analyse(pool, &reference);
  ModelMeter meter;
  meter.add(values, reference, pool);
  return meter.result("reference").effect.value_or(ModelEffect{});
}

std::string verdict_of(const ModelEffect& effect) {
  return effect.loss_change.value_or(LossChange{}).verdict;
}

TEST(ModelMeter, TellsNoiseFromBias) {
  EXPECT_EQ(verdict_of(effect_of([](int64_t) { return 0.0F; })), "identical");
  EXPECT_EQ(verdict_of(effect_of([](int64_t row) { return row % 2 == 0 ? 1e-3F : -1e-3F; })),
            "noise");
  EXPECT_EQ(verdict_of(effect_of([](int64_t row) { return row % 2 == 0 ? 1e-3F : -0.6e-3F; })),
            "bias");
  EXPECT_EQ(verdict_of(effect_of([](int64_t row) { return row == 9 ? NAN : 0.0F; })), "bias");
}

TEST(ModelMeter, FindsFlipsAndTheirPlace) {
  const ModelEffect effect = effect_of([](int64_t row) { return row == 6 ? 1.0F : 0.0F; });
  EXPECT_EQ(effect.flips, 1);
  EXPECT_EQ(effect.flip_margin, 0.5);
  EXPECT_NEAR(effect.kl_max, 0.5 * std::tanh(0.25), 1e-12);
  EXPECT_NEAR(effect.kl_mean, effect.kl_max / 400, 1e-12);
  EXPECT_THAT(effect.by_position.relative, testing::ElementsAre(0, 0, 2, 0));
  EXPECT_EQ(effect.by_layer.at(0).differing, 1);
}

}  // namespace
}  // namespace lockstep
