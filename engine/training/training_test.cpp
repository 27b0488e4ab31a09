#include <cmath>

#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/testing.h"
#include "engine/inference/session.h"
#include "engine/math/random.h"
#include "engine/math/row_digest.h"
#include "engine/models/open.h"
#include "engine/tensor/half.h"
#include "engine/training/descent.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using Digests = std::vector<uint64_t>;

constexpr float kScale = 0.01F;

Sequence random_sequence(int64_t length) {
  math::Random random(length, "tokens");
  Sequence tokens(length);
  for (Token& token : tokens) {
    token = static_cast<Token>(random.below(500));
  }
  return tokens;
}

class Training : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    try {
      runtime_ = std::make_unique<Runtime>(
          standard_backends(), RuntimeOptions{.backend = GetParam(), .threads = 2, .poison = true});
    } catch (const Unavailable& error) {
      GTEST_SKIP() << error.what();
    }
  }

  /// Of one sequence's losses, and of its gradient at each layer.
  Digests gradients_of(size_t index, const std::vector<Sequence>& batch, Runtime& runtime) {
    const GradientGraph graph(model_, longest_of(batch), GradientsOf::kActivations);
    GradientPass pass(graph, model_.weights(), runtime, std::ssize(batch));
    pass.run(batch, kScale);
    Digests digests;
    for (const ValueId output : graph.graph().outputs()) {
      const size_t width = graph.graph().value(output).type.shape.width();
      digests.push_back(math::row_digest(pass.values(output).subspan(index * graph.length() * width,
                                                                     batch[index].size() * width)));
    }
    return digests;
  }

  Model model_{open_model("synth:tiny", DType::kF32)};
  Runtime cpu_{standard_backends(), {.threads = 1}};
  std::unique_ptr<Runtime> runtime_;
};

/// Longer neighbours pad it past a block of keys, and past a chunk of positions.
TEST_P(Training, ASequenceHasItsOwnGradientsInAnyBatchAndAtAnyPadding) {
  const Sequence own = random_sequence(50);
  const Digests alone = gradients_of(0, {own}, cpu_);
  EXPECT_EQ(gradients_of(0, {own}, *runtime_), alone);
  EXPECT_EQ(gradients_of(1, {random_sequence(7), own, {}}, *runtime_), alone);
  EXPECT_EQ(gradients_of(2, {random_sequence(65), random_sequence(1), own}, *runtime_), alone);
  EXPECT_EQ(gradients_of(0, {own, random_sequence(260)}, *runtime_), alone);

  Sequence other = own;
  ++other.back();
  EXPECT_NE(gradients_of(0, {other}, *runtime_)[1], alone[1]);
}

/// So what a sampler drew from is what the loss is of.
TEST_P(Training, TheLogitsAreThoseOfDecoding) {
  struct LogitsTap final : Tap {
    void after(const Node& node, const KernelCall& call) override {
      if (node.role == kLogitsRole) {
        values.resize(call.output.shape.elements());
        call.stream->download(reinterpret_cast<std::byte*>(values.data()), call.output.data,
                              call.output.type().bytes());
      }
    }
    std::vector<float> values;
  };
  const std::vector<Sequence> batch = {random_sequence(70), random_sequence(20)};
  const GradientGraph graph(model_, 70, GradientsOf::kWeights);
  GradientPass pass(graph, model_.weights(), *runtime_, 2);
  LogitsTap tap;
  pass.set_tap(&tap);
  pass.run(batch, kScale);

  Session session(model_, cpu_, {.batch = 1});
  for (size_t position = 0; position < batch[0].size(); ++position) {
    session.evaluate(std::array{BatchToken{batch[0][position]}});
    const std::span<const float> row = session.logits(0);
    ASSERT_EQ(math::row_digest(std::span(tap.values).subspan(position * row.size(), row.size())),
              math::row_digest(row));
  }
}

/// They agree with the sum of the sequences' own only to within rounding.
TEST_P(Training, WeightGradientsAreSumsOverTheBatch) {
  const GradientGraph graph(model_, 30, GradientsOf::kWeights);
  const auto last_gradient = [&](const std::vector<Sequence>& batch) {
    GradientPass pass(graph, model_.weights(), *runtime_, std::ssize(batch));
    pass.run(batch, kScale);
    const std::span<const float> values = pass.values(graph.gradients().back().value);
    return std::vector(values.begin(), values.end());
  };
  const std::vector<float> together = last_gradient({random_sequence(30), random_sequence(11)});
  std::vector<float> apart = last_gradient({random_sequence(30)});
  std::ranges::transform(apart, last_gradient({random_sequence(11)}), apart.begin(), std::plus());
  EXPECT_THAT(apart, testing::Pointwise(testing::FloatNear(1e-6F), together));
  EXPECT_NE(apart, together);
}

TEST_P(Training, StepsBelowAHalfsPrecisionAreKept) {
  Model halves(open_model("synth:tiny", DType::kF16));
  const std::vector<Sequence> batch = {random_sequence(9)};
  const GradientGraph graph(halves, 9, GradientsOf::kWeights);
  Descent descent(halves, graph);
  const std::span<const float> weight = descent.weight("blk.0.ffn_up.weight");
  const std::vector before(weight.begin(), weight.end());
  const double loss = descent.step(*runtime_, batch, kScale, 1e-4F);
  EXPECT_EQ(loss, GradientPass(graph, halves.weights(), cpu_, 1).run(batch, kScale));
  EXPECT_TRUE(
      std::ranges::any_of(weight, [](float value) { return widen(narrow<Half>(value)) != value; }));
  EXPECT_THAT(before, testing::Pointwise(testing::FloatNear(1e-4F),
                                         std::vector(weight.begin(), weight.end())));
}

INSTANTIATE_TEST_SUITE_P(On, Training, testing::Values("cpu", "cuda"),
                         [](const auto& backend) { return backend.index == 0 ? "Cpu" : "Gpu"; });

TEST(GradientGraph, RefusesWhatDoesNotFit) {
  const Model model(open_model("synth:tiny", DType::kF32));
  const GradientGraph graph(model, 3, GradientsOf::kWeights);
  EXPECT_THAT(refusal([&] {
                graph.inputs_for(std::vector<Sequence>{{1, 2, 3, 4}}, 1);
              }),
              HasSubstr("has 4 tokens"));
  EXPECT_THAT(refusal([&] {
                graph.inputs_for(std::vector<Sequence>{{1, -1}}, 1);
              }),
              HasSubstr("outside the vocabulary"));
  EXPECT_THAT(refusal([&] { GradientGraph(model, 1 << 20, GradientsOf::kWeights); }),
              HasSubstr("passes the context"));
}

TEST(BackwardOps, RefuseOperandsThatDoNotFit) {
  const auto verdict = [](const Op& op, const std::vector<TensorType>& types) {
    return refusal([&] { infer(op, types); });
  };
  const auto floats = [](const Shape& shape) { return TensorType{DType::kF32, shape}; };
  EXPECT_EQ(verdict(OutProd{}, {floats({4, 6, 5, 2}), floats({2, 3, 5, 7})}), "accepted");
  EXPECT_THAT(verdict(OutProd{}, {floats({4, 6, 5, 2}), floats({2, 4, 5, 7})}),
              HasSubstr("do not fit"));
  EXPECT_THAT(verdict(OutProd{}, {floats({5, 2}), floats({6, 7})}), HasSubstr("do not fit"));
  EXPECT_THAT(verdict(OutProd{}, {floats({5, 2}), {DType::kQ8_0, {5, 32}}}),
              HasSubstr("must be f32"));
  EXPECT_THAT(verdict(BroadcastBack{{4, 0}}, {floats({6, 8})}), HasSubstr("axis 0"));
  EXPECT_THAT(verdict(BroadcastBack{{0, 4}}, {floats({6, 8})}), HasSubstr("axis 1"));
  EXPECT_THAT(verdict(SoftmaxBack{1, 65}, {floats({2, 2}), floats({2, 2})}), HasSubstr("max_bias"));
  EXPECT_THAT(verdict(SiluBack{}, {floats({2, 2}), floats({2, 3})}), HasSubstr("x must be"));
  EXPECT_THAT(verdict(GetRowsBack{0}, {floats({2, 2}), {DType::kI32, {2}}}), HasSubstr("rows"));
  EXPECT_THAT(verdict(CrossEntropyBack{}, {floats({2, 2}), floats({2, 2}), {DType::kI32, {2}}}),
              HasSubstr("gradient must be"));
}

}  // namespace
}  // namespace lockstep
