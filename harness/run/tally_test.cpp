#include "harness/run/tally.h"

#include <cmath>

#include <gmock/gmock.h>

namespace lockstep {
namespace {

/// 400 rows of two logits, the first of which is the target's.
template <typename FirstLogit>
ModelEffect effect_of(const FirstLogit& first_logit) {
  ThreadPool pool(2);
  Both<Trace> traces;
  for (const size_t side : kSides) {
    Trace& trace = traces[side];
    std::vector<float> logits;
    for (int32_t row = 0; row < 400; ++row) {
      logits.insert(logits.end(), {side == 0 ? 0 : first_logit(row), 0.5F});
      trace.outputs.push_back({.sequence = row / 4, .position = row % 4, .target = 0});
    }
    trace.tokens = {trace.outputs.front()};
    trace.nodes = {{.name = "blk.0.layer_output", .layer = 0, .row_shape = {2}},
                   {.name = "logits", .per_output = true, .row_shape = {2}}};
    trace.nodes[0].set_values(std::vector{1.0F, side == 0 ? 1.0F : 2.0F}, pool);
    trace.nodes[1].set_values(logits, pool);
  }
  Drift drift{"reference", TraceComparator(&pool)};
  drift.comparator.against(traces[0]).add(traces[1]);
  return drift.result(true).effect.value_or(ModelEffect{});
}

TEST(Drift, PairsTheChangeInLoss) {
  const auto change_of = [](const std::function<float(int64_t)>& first_logit) {
    return effect_of(first_logit).loss_change.value_or(LossChange{});
  };
  const double slope = 1 / (1 + std::exp(-0.5));
  const LossChange shifted = change_of([](int64_t) { return 1e-3F; });
  EXPECT_NEAR(shifted.mean, -1e-3 * slope, 1e-6);
  EXPECT_NEAR(shifted.standard_error, 0, 1e-9);
  const LossChange scattered = change_of([](int64_t row) { return row % 2 == 0 ? 1e-3F : -1e-3F; });
  EXPECT_NEAR(scattered.mean, 0, 1e-6);
  EXPECT_NEAR(scattered.standard_error, 1e-3 * slope / 20, 1e-6);
  EXPECT_TRUE(std::isnan(change_of([](int64_t row) { return row == 9 ? NAN : 0.0F; }).mean));
}

TEST(Drift, FindsFlipsAndTheirPlace) {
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
