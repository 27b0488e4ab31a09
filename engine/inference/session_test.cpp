#include <atomic>
#include <cmath>
#include <cstdlib>
#include <map>

#include <gmock/gmock.h>

#include "engine/backends/cpu/backend.h"
#include "engine/backends/cpu/device.h"
#include "engine/backends/registry.h"
#include "engine/base/testing.h"
#include "engine/inference/distribution.h"
#include "engine/inference/generate.h"
#include "engine/inference/perplexity.h"
#include "engine/math/row_digest.h"
#include "engine/models/open.h"
#include "engine/runtime/transfer.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

// Counts what C++ code allocates, on any thread. A sanitizer has its own of each form that is left
// out, and its memory must not reach free().
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes + 1);
}

[[gnu::noinline]] void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace lockstep {
namespace {

using testing::HasSubstr;

std::vector<BatchToken> sequence_of(int32_t sequence, int64_t length, uint64_t seed) {
  math::Random random(seed, "tokens");
  std::vector<BatchToken> tokens(length);
  for (BatchToken& entry : tokens) {
    entry = {static_cast<Token>(random.below(500)), sequence};
  }
  return tokens;
}

/// The digest of each row of logits of one sequence.
std::vector<uint64_t> digests_of(Session& session, std::span<const BatchToken> tokens,
                                 int32_t sequence = 0) {
  std::vector<uint64_t> digests;
  session.stream(tokens, [&](Place place, std::span<const float> logits) {
    if (place.sequence == sequence) {
      digests.push_back(math::row_digest(logits));
    }
  });
  return digests;
}

std::vector<uint64_t> digests_with(Model& model, const RuntimeOptions& options,
                                   const BackendRegistry& registry = standard_backends()) {
  const std::vector<BatchToken> tokens = sequence_of(0, 70, 1);
  Runtime runtime(registry, options);
  Session session(model, runtime, limits_for(tokens, 16));
  return digests_of(session, tokens);
}

class EachModel : public testing::TestWithParam<std::tuple<const char*, DType>> {
 protected:
  Model model{open_model(std::get<0>(GetParam()), std::get<1>(GetParam()))};
};

INSTANTIATE_TEST_SUITE_P(Session, EachModel,
                         testing::Combine(testing::Values("synth:tiny", "synth:tiny-gpt2"),
                                          testing::Values(DType::kF32, DType::kQ4_0)));

TEST_P(EachModel, AllocatesNothingInAnEvaluation) {
  for (const char* backend : {"cpu", "blas"}) {
    Runtime runtime(standard_backends(), {.backend = backend, .threads = 3});
    Session session(model, runtime, {.batch = 100, .outputs = 100, .context = 200, .sequences = 2});
    std::vector<BatchToken> tokens = sequence_of(0, 100, 1);
    tokens[3] = {7, 1, false};
    const int64_t before = allocations;
    ASSERT_GT(before, 0);
    for (const size_t size : {1, 100, 7, 64}) {
      session.evaluate(std::span(tokens).first(size));
    }
    for (int round = 0; round < 8; ++round) {  // The later ones evict.
      session.clear(0);
      session.clear(1);
      session.evaluate(tokens);
    }
    session.clear();
    EXPECT_EQ(allocations, before) << backend;
  }
}

TEST_P(EachModel, GivesASequenceTheSameBitsInAnyCompanyAndSlot) {
  Runtime runtime(standard_backends(), {.poison = true});
  Session session(model, runtime, {.batch = 50, .outputs = 50, .context = 200, .sequences = 3});
  const std::vector<uint64_t> alone = digests_of(session, sequence_of(0, 131, 1));
  session.clear();

  const std::vector<std::vector<BatchToken>> parts = {sequence_of(0, 77, 2), sequence_of(1, 200, 3),
                                                      sequence_of(2, 131, 1)};
  std::vector<BatchToken> mixed;
  for (size_t position = 0; position < 200; ++position) {
    for (const std::vector<BatchToken>& part : parts) {
      if (position < part.size()) {
        mixed.push_back(part[position]);
      }
    }
  }
  EXPECT_EQ(digests_of(session, mixed, 2), alone);
  session.clear(1);
  EXPECT_EQ(digests_of(session, sequence_of(1, 131, 1), 1), alone);
  session.clear(0);
  EXPECT_NE(digests_of(session, sequence_of(0, 131, 4)), alone);
}

TEST_P(EachModel, ReusesMemoryWithoutChangingBits) {
  EXPECT_EQ(digests_with(model, {.poison = true}), digests_with(model, {.reuse = false}));
  const auto arena = [&](bool reuse) {
    Runtime runtime(standard_backends(), {.threads = 1, .reuse = reuse});
    return Session(model, runtime, {.outputs = 1}).plan().arena_bytes.begin()->second;
  };
  EXPECT_LT(4 * arena(true), arena(false));
}

TEST_P(EachModel, CopiesBetweenDevicesWherePlacementCrosses) {
  BackendRegistry registry = standard_backends();
  registry.add({"second", [](const RuntimeOptions& options) {
                  Backend backend = cpu::make_backend(options);
                  backend.device = cpu::open_device(0, 0);
                  return backend;
                }});
  const std::vector<uint64_t> expected = digests_with(model, {});
  EXPECT_EQ(digests_with(model, {.backend = "second", .poison = true}, registry), expected);
  for (const char* rules : {"matmul:second", "attention:second", "cache_write:second", "@1:second",
                            "add:second/logits:second"}) {
    EXPECT_EQ(digests_with(model, {.place = rules, .poison = true}, registry), expected) << rules;
  }
}

TEST_P(EachModel, PlacesNodesOnTheLibrary) {
  const std::vector<uint64_t> exact = digests_with(model, {});
  EXPECT_NE(digests_with(model, {.place = "attention@1:blas"}), exact);
  EXPECT_EQ(digests_with(model, {.backend = "blas", .place = "matmul:cpu/attention:cpu"}), exact);
}

TEST(Session, RefusesBadBatchesAndKeepsItsCache) {
  Model model(open_model("synth:tiny"));
  Runtime runtime(standard_backends(), {});
  Session session(model, runtime, {.batch = 4, .outputs = 2, .context = 3});
  const auto verdict = [&](const std::vector<BatchToken>& batch) {
    return refusal([&] { session.evaluate(batch); });
  };
  EXPECT_THAT(verdict({{1}, {515}}), HasSubstr("token 515 is outside the vocabulary"));
  EXPECT_THAT(verdict({{1}, {1, 1}}), HasSubstr("sequence 1 is not among"));
  EXPECT_THAT(verdict({{1}, {1}, {1}}), HasSubstr("passes the session's limits"));
  EXPECT_THAT(verdict({{1, 0, false}, {1, 0, false}, {1}, {1}}),
              HasSubstr("would pass the session's context of 3"));
  EXPECT_EQ(session.length(0), 0);
  EXPECT_THAT(refusal([&] { return Session(model, runtime, {.context = 2049}); }),
              HasSubstr("passes the context of synth:tiny"));
}

TEST(Generate, FollowsTheLargestLogit) {
  Model model(open_model("synth:tiny"));
  Runtime runtime(standard_backends(), {});
  const std::vector<Token> prompt = {5, 6, 7};
  const std::vector<Token> generated =
      generate(model, runtime, prompt, {.count = 70, .batch = 2}, [](Token) { return true; });
  ASSERT_EQ(generated.size(), 70);
  std::vector<BatchToken> all = {{5, 0, false}, {6, 0, false}, {7}};
  for (size_t i = 0; i + 1 < generated.size(); ++i) {
    all.push_back({generated[i]});
  }
  std::vector<Token> choices;
  Session(model, runtime, limits_for(all, 512))
      .stream(all, [&](Place, std::span<const float> logits) {
        choices.push_back(most_likely(logits));
      });
  EXPECT_EQ(choices, generated);
}

TEST(Perplexity, CutsChunksAsLlamaPerplexityDoes) {
  const ChunkedText text(std::vector<Token>(1100, 9), 512, 1);
  EXPECT_EQ(text.chunks(), 2);
  EXPECT_EQ(text.tokens()[512], 1);
  EXPECT_EQ(text.tokens()[513], 9);
  const std::vector<BatchToken> schedule = text.schedule(0, 1);
  EXPECT_EQ(std::ranges::count(schedule, true, &BatchToken::output), 255);
  EXPECT_TRUE(!schedule[255].output && schedule[256].output && schedule[510].output &&
              !schedule[511].output);
  EXPECT_EQ(text.chunks_per_batch(513), 2);
}

TEST(Perplexity, HasTheStandardErrorOfItsMean) {
  Perplexity perplexity;
  for (const double loss : {1.0, 3.0}) {
    perplexity.add(loss, 2);
  }
  for (const double loss : {4.0, 4.0}) {
    perplexity.add(loss, 2);
  }
  EXPECT_DOUBLE_EQ(perplexity.chunks()[0].running, std::exp(2.0));
  EXPECT_DOUBLE_EQ(perplexity.chunks()[1].alone, std::exp(4.0));
  EXPECT_DOUBLE_EQ(perplexity.value(), std::exp(3.0));
  EXPECT_DOUBLE_EQ(perplexity.standard_error(), std::exp(3.0) * std::sqrt(0.5));
}

TEST(Distribution, MeasuresLargeAndTinyDivergences) {
  const auto divergence = [](const std::vector<float>& p, const std::vector<float>& q) {
    return kl_divergence(p, log_partition(p), q, log_partition(q));
  };
  const double q = 1 / (1 + std::exp(2.0));
  EXPECT_NEAR(divergence({0, 0}, {0, 2}), 0.5 * std::log(0.5 / q) + 0.5 * std::log(0.5 / (1 - q)),
              1e-14);
  EXPECT_NEAR(divergence({0, 0}, {0, 0x1p-30F}) / (0x1p-60 / 8), 1, 1e-5);
  EXPECT_EQ(divergence({1, 2}, {1, 2}), 0);
  EXPECT_EQ(most_likely(std::vector<float>{NAN, 2, 2, 1}), 1);
}

}  // namespace
}  // namespace lockstep
