// The oracle against values worked by hand. The Python tests hold whole models to transformers.
#include <cmath>

#include <gmock/gmock.h>

#include "engine/graph/builder.h"
#include "reference/oracle/differences.h"
#include "reference/oracle/downcast.h"

namespace lockstep::oracle {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

Array array(const Shape& shape, std::vector<double> values) {
  values.resize(shape.elements());
  return {{DType::kF32, shape}, std::move(values)};
}

Truth ask(const Op& op, const std::vector<Array>& inputs) {
  ThreadPool pool(1);
  Request request{.declared = Downcast::kNone, .pool = &pool};
  for (const Array& input : inputs) {
    request.inputs.push_back(&input);
  }
  return evaluate(op, request);
}

auto near(const std::vector<double>& expected) {
  return Pointwise(DoubleNear(1e-12), expected);
}

TEST(Oracle, DecodesBlocks) {
  std::vector<std::byte> q4(18, std::byte{0x88});
  q4[0] = std::byte{0x00};
  q4[1] = std::byte{0xB8};  // The scale is -0.5.
  q4[3] = std::byte{0xF0};
  const Array values = decode({DType::kQ4_0, {32}}, q4);
  EXPECT_EQ(values.values[0], 0);
  EXPECT_EQ(values.values[1], 4);
  EXPECT_EQ(values.values[17], -3.5);
}

TEST(Oracle, RoundsToFormats) {
  EXPECT_EQ(round_to_format(2049, 11, 15), 2048);
  EXPECT_EQ(round_to_format(2051, 11, 15), 2052);
  EXPECT_EQ(round_to_format(0x1.8p-24, 11, 15), 0x1p-23);
  EXPECT_EQ(round_to_format(-65520, 11, 15), -HUGE_VAL);
}

TEST(Oracle, TakesTheInt8StepWithTiesToEven) {
  const Array x = downcast_values(array({1, 32}, {254, 1, 3, -5.2}), Downcast::kInt8Activations);
  EXPECT_THAT(std::vector(x.values.begin(), x.values.begin() + 4), ElementsAre(254, 0, 4, -6));
}

TEST(Oracle, BoundsAProductByItsTerms) {
  const Truth truth = ask(Matmul{}, {array({1, 2}, {3, -4}), array({1, 2}, {2, 1})});
  EXPECT_EQ(truth.result.values[0], 2);
  EXPECT_NEAR(truth.bounds[0] / 0x1p-24, 2 * (6 + 4), 1e-4);
  EXPECT_NEAR(truth.rms_units[0] / 0x1p-24, std::sqrt(2 * (36 + 16 + 4)), 1e-9);
}

TEST(Oracle, CountsAnOffsetAsATermOfItsOwn) {
  Array weight = array({1, 2}, {0, 1});
  weight.offsets = {-8, -8};
  const Truth truth = ask(Matmul{}, {weight, array({1, 2}, {2, 1})});
  EXPECT_EQ(truth.result.values[0], 1);
  EXPECT_NEAR(truth.bounds[0] / 0x1p-24, 2 * (16 + 16 + 9 + 8), 1e-4);
}

TEST(Oracle, RoutesTiesToTheLowerExpertAndNaNLast) {
  const Array scores = array({2, 4}, {1, 3, 1, 1, NAN, -2, NAN, -0.0});
  EXPECT_THAT(ask(Route{2, false}, {scores}).result.values, ElementsAre(0, 1, 1, 3, 1, 3, -2, 0));
  const Array routes = ask(Route{}, {array({1, 4}, {1, 0, 3, 1})}).result;
  EXPECT_THAT(routes.values, ElementsAre(0, 2, 0.25, 0.75));

  const Array experts = array({4, 1, 2}, {1, 2, 9, 9, 3, 4, 9, 9});
  const Array outputs = ask(ExpertMatmul{}, {experts, array({1, 2}, {10, 1}), routes}).result;
  EXPECT_THAT(outputs.values, ElementsAre(12, 34));
  EXPECT_THAT(ask(ExpertSum{}, {outputs, routes}).result.values, ElementsAre(3 + 25.5));
}

TEST(Oracle, ComputesRowOps) {
  EXPECT_THAT(ask(RmsNorm{0}, {array({1, 2}, {1, 7})}).result.values, near({0.2, 1.4}));
  EXPECT_THAT(ask(LayerNorm{16}, {array({1, 2}, {1, 7})}).result.values, near({-0.6, 0.6}));
  EXPECT_THAT(ask(Gelu{}, {array({1, 1}, {1})}).result.values, near({0.8411919906082768}));
  EXPECT_THAT(ask(Silu{}, {array({1, 1}, {std::log(3.0)})}).result.values,
              near({0.75 * std::log(3.0)}));
  const Array mask = array({2, 2}, {0, std::log(3.0), -HUGE_VAL, -HUGE_VAL});
  EXPECT_THAT(ask(Softmax{}, {array({2, 2}, {}), mask}).result.values, near({0.25, 0.75, 0, 0}));
}

TEST(Oracle, RotatesBothStyles) {
  const std::vector<Array> inputs = {array({1, 1, 4}, {1, 2, 3, 4}),
                                     array({1, 2, 2}, {0, 1, 1, 0})};
  EXPECT_THAT(ask(Rope{RopeStyle::kAdjacent}, inputs).result.values, near({-2, 1, 3, 4}));
  EXPECT_THAT(ask(Rope{RopeStyle::kHalfSplit}, inputs).result.values, near({-3, 2, 1, 4}));
  EXPECT_THAT(ask(RopeTable{2, 100}, {array({1}, {5})}).result.values,
              near({std::cos(5.0), std::cos(0.5), std::sin(5.0), std::sin(0.5)}));
}

TEST(Oracle, AttendsOnlyToVisibleKeys) {
  const Array keys = array({1, 1, 64, 1}, {0, std::log(3.0), NAN});
  const Array values = array({1, 1, 64, 1}, {4, 8, NAN});
  const Truth truth =
      ask(Attention{1}, {array({3, 1, 1}, {1, 1, 1}), keys, values, array({3}, {0, 1, -1}),
                         array({3}, {}), array({1, 1}, {})});
  EXPECT_THAT(truth.result.values, near({4, 7, 0}));
  EXPECT_LT(truth.bounds[1], 1e-5);
}

/// Six heads: the series for four, and then the first and third of that for eight.
TEST(Oracle, GivesAlibiItsSlopes) {
  const std::vector<double> p =
      ask(Softmax{1, 8}, {array({1, 6, 2}, {}), array({2}, {0, 1})}).result.values;
  std::vector<double> slopes(6);
  for (size_t head = 0; head < slopes.size(); ++head) {
    slopes[head] = std::log(p[2 * head + 1] / p[2 * head]);
  }
  EXPECT_THAT(slopes, near({0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-1, 0x1p-3}));
}

TEST(Oracle, SharesAndSumsMatricesInGroups) {
  const Array four = array({4, 1, 1}, {1, 2, 3, 4});
  EXPECT_THAT(ask(OutProd{}, {four, array({2, 1, 2}, {1, 10, 100, 1000})}).result.values,
              ElementsAre(1, 10, 2, 20, 300, 3000, 400, 4000));
  EXPECT_THAT(ask(BroadcastBack{{2, 0, 0}}, {four}).result.values, ElementsAre(3, 7));
}

TEST(Oracle, HasNoLossWithoutATarget) {
  const Array logits = array({2, 2}, {0, std::log(3), 5, 6});
  Array targets = array({2}, {1, CrossEntropy::kNoTarget});
  EXPECT_THAT(ask(CrossEntropy{}, {logits, targets}).result.values, near({std::log(4.0 / 3), 0}));
  EXPECT_THAT(ask(CrossEntropyBack{}, {array({2, 1}, {2, 2}), logits, targets}).result.values,
              near({0.5, -0.5, 0, 0}));
}

/// The loss is the sum of silu(w x), and the gradient is claimed with or without silu's slope.
double error_of_claim(bool sound) {
  GraphBuilder builder;
  const TensorType row{DType::kF32, {1, 3}};
  const ValueId x = builder.input("x", row);
  const ValueId scaled = builder.apply("scaled", Mul{}, {x, builder.weight("w", row)});
  const ValueId losses = builder.apply("losses", Silu{}, {scaled});
  const ValueId claim = builder.apply("claim", sound ? Op(SiluBack{}) : Op(Mul{}), {x, scaled});
  const Graph graph = std::move(builder).finish({losses, claim});
  const std::array weights = {0.5F, -1.0F, 2.0F};
  const auto bytes = std::as_bytes(std::span(weights));
  const TensorSource source = source_from_bytes(row, {bytes.begin(), bytes.end()});
  ThreadPool pool(1);
  const GraphRequest request{
      .inputs = {{x, {1, 2, -1}}},
      .weight = [&](const std::string& /*name*/) -> const TensorSource& { return source; }};
  return derivative_error(graph, request, {losses, 1, {{"w", claim}}}, math::Random(0, "v"), pool);
}

TEST(FiniteDifferences, TellARightGradientFromAWrongOne) {
  EXPECT_LT(error_of_claim(true), kDifferenceTolerance);
  EXPECT_GT(error_of_claim(false), 0.01);
}

}  // namespace
}  // namespace lockstep::oracle
