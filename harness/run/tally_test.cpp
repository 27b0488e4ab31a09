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

std::string_view verdict_of(const ModelEffect& effect) {
  return effect.loss_change ? name_of(effect.loss_change->verdict) : "";
}

TEST(Drift, TellsNoiseFromBias) {
  EXPECT_EQ(verdict_of(effect_of([](int64_t) { return 0.0F; })), "identical");
  EXPECT_EQ(verdict_of(effect_of([](int64_t row) { return row % 2 == 0 ? 1e-3F : -1e-3F; })),
            "noise");
  EXPECT_EQ(verdict_of(effect_of([](int64_t row) { return row % 2 == 0 ? 1e-3F : -0.6e-3F; })),
            "bias");
  EXPECT_EQ(verdict_of(effect_of([](int64_t row) { return row == 9 ? NAN : 0.0F; })), "bias");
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
