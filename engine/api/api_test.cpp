// The public header's promises. The tests of packaging compare its logits with the command's.
#include <cfenv>
#include <cstring>
#include <future>
#include <optional>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/api/lockstep/engine.h"

namespace lockstep::engine {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<Input> prompt(int count, int32_t sequence = 0, Token first = 3) {
  std::vector<Input> inputs;
  inputs.reserve(count);
  for (int index = 0; index < count; ++index) {
    inputs.push_back({(first + 37 * index) % 515, sequence});
  }
  return inputs;
}

std::vector<uint32_t> bits(const std::vector<Logits>& rows, int32_t sequence = 0) {
  std::vector<uint32_t> all;
  for (const Logits& row : rows) {
    if (row.sequence == sequence) {
      all.resize(all.size() + row.values.size());
      std::memcpy(&all[all.size() - row.values.size()], row.values.data(), row.values.size() * 4);
    }
  }
  return all;
}

auto refuses(const std::string& words) {
  return ThrowsMessage<InputError>(HasSubstr(words));
}

TEST(Api, TextSurvivesTheTokenizer) {
  const Model model("synth:tiny");
  const std::string text = "Déjà vu, 42 times.";
  EXPECT_EQ(model.detokenize(model.tokenize(text, {.add_special = false})), text);
  EXPECT_FALSE(model.ends_text(model.tokenize("a").back()));
  EXPECT_THAT([&] { model.tokenize("\xff"); }, refuses("UTF-8"));
  EXPECT_THAT([&] { model.detokenize({515}); }, refuses("token 515"));
}

TEST(Api, ASequenceIsTheSameAloneAndAmongOthers) {
  const Model model("synth:tiny", {.type = "q8_0"});
  const std::vector<Logits> alone = Session(model, {.threads = 1}).evaluate(prompt(20));
  ASSERT_EQ(alone.size(), 20);
  ASSERT_EQ(std::ssize(alone.back().values), model.vocabulary());

  std::vector<Input> mixed;
  for (int index = 0; index < 20; ++index) {
    mixed.push_back(prompt(20, 0, 100)[index]);
    mixed.push_back(prompt(20, 2)[index]);
  }
  const std::vector<Logits> rows =
      Session(model, {.threads = 2, .batch = 7, .sequences = 3}).evaluate(mixed);
  EXPECT_EQ(bits(rows, 2), bits(alone));
  EXPECT_NE(bits(rows, 0), bits(alone));
}

TEST(Api, SessionsThatPlaceOneModelDifferentlyLiveSideBySide) {
  const Model model("synth:tiny", {.type = "q8_0"});
  const std::vector<uint32_t> expected = bits(Session(model).evaluate(prompt(20)));
  Session layers(model, {.batch = 3, .devices = "cpu/cpu", .gpu_layers = 2});
  Session rows(model, {.devices = "cpu/cpu", .tensor_split = "3/1", .split_mode = "row"});
  Session others(model, {.devices = "cpu/cpu", .split_mode = "row", .main_gpu = 1});
  for (Session* session : {&layers, &rows, &others}) {
    EXPECT_EQ(bits(session->evaluate(prompt(20))), expected);
  }
  EXPECT_THAT([&] { Session(model, {.devices = "gpu"}); }, refuses("devices: expected"));
  EXPECT_THAT([&] { Session(model, {.devices = "cpu", .main_gpu = 1}); }, refuses("main-gpu"));
  EXPECT_THAT([&] { Session(model, {.n_cpu_moe = -1}); }, refuses("n_cpu_moe"));
}

TEST(Api, OnlyWantedLogitsComeBackWithTheirPlaces) {
  Session session(Model("synth:tiny"), {.batch = 2, .sequences = 2});
  EXPECT_TRUE(session.evaluate({}).empty());
  EXPECT_TRUE(session.evaluate({{5, 1, false}}).empty());
  const std::vector<Logits> rows = session.evaluate({{6, 1, false}, {7, 0, false}, {8, 1, true}});
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].sequence, 1);
  EXPECT_EQ(rows[0].position, 2);

  session.clear();
  EXPECT_EQ(session.evaluate({{5}, {6}, {8}}).back().values, rows[0].values);
}

TEST(Api, ClearingOneSequenceKeepsTheOthers) {
  Session session(Model("synth:tiny"), {.sequences = 2});
  const std::vector<Logits> first = session.evaluate(prompt(5));
  session.evaluate(prompt(4, 1));
  session.clear(0);
  EXPECT_EQ(session.length(0), 0);
  EXPECT_EQ(session.length(1), 4);
  EXPECT_EQ(bits(session.evaluate(prompt(5))), bits(first));
}

TEST(Api, ReusedRolledBackAndRestoredSequencesHaveThePlainBits) {
  const Model model("synth:tiny");
  Session session(model, {.context = 100, .sequences = 2});
  const std::vector<float> expected = session.evaluate(prompt(70)).back().values;
  const std::vector<Token> tokens = session.tokens(0);
  session.clear(0);
  ASSERT_EQ(session.reuse_prefix(1, tokens), 69);
  session.evaluate(prompt(4, 1));
  session.truncate(1, 69);
  const std::string saved = session.save(1);
  EXPECT_EQ(session.evaluate({{tokens.back(), 1}}).back().values, expected);

  Session other(model, {.context = 100, .devices = "cpu/cpu"});
  other.restore(0, saved);
  EXPECT_THAT([&] { other.restore(0, saved.substr(0, 99)); }, refuses("cut short"));
  EXPECT_EQ(other.evaluate({{tokens.back()}}).back().values, expected);
}

TEST(Api, AShiftMakesRoomInAFullContext) {
  Session session(Model("synth:tiny"), {.context = 5});
  session.evaluate({{1}, {2}, {3}, {4}, {5}});
  EXPECT_THAT([&] { session.shift(0, 1, 5); }, refuses("discard 5"));
  session.shift(0, 1, 2);
  EXPECT_EQ(session.evaluate({{6}}).back().position, 3);
  EXPECT_THAT(session.tokens(0), testing::ElementsAre(1, 4, 5, 6));
}

TEST(Api, EverySettingOfSamplingCounts) {
  const auto draws = [](const Sampling& sampling) {
    std::vector<Token> tokens(50);
    for (int index = 0; index < 50; ++index) {
      tokens[index] = sample({1, 1.5F, 1}, sampling, index);
    }
    return tokens;
  };
  const std::vector<Token> greedy(50, 1);
  EXPECT_EQ(draws({}), greedy);
  EXPECT_NE(draws({.temperature = 1}), greedy);
  EXPECT_NE(draws({.temperature = 1, .seed = 1}), draws({.temperature = 1}));
  EXPECT_EQ(draws({.temperature = 1, .top_k = 1}), greedy);
  EXPECT_EQ(draws({.temperature = 1, .top_p = 0.3F}), greedy);
  EXPECT_EQ(draws({.temperature = 1, .min_p = 0.9F}), greedy);
  EXPECT_THAT([&] { draws({.top_p = 2}); }, refuses("top_p"));
}

TEST(Api, BadInputInALaterBatchChangesNothing) {
  Session session(Model("synth:tiny"), {.batch = 2, .context = 8});
  session.evaluate(prompt(1));
  EXPECT_THAT([&] { session.evaluate({{1}, {2}, {-1}}); }, refuses("token -1"));
  EXPECT_THAT([&] { session.evaluate({{1}, {2}, {3, 1}}); }, refuses("sequence 1"));
  EXPECT_THAT([&] { session.evaluate(prompt(8)); }, refuses("context of 8"));
  EXPECT_THAT([&] { session.length(-1); }, refuses("sequence -1"));
  EXPECT_THAT([&] { session.clear(1); }, refuses("sequence 1"));
  EXPECT_EQ(session.length(0), 1);
  EXPECT_EQ(session.evaluate(prompt(7)).back().position, 7);
}

TEST(Api, BadOptionsAreNamed) {
  EXPECT_THAT([] { Model("missing.gguf"); }, refuses("missing.gguf"));
  EXPECT_THAT([] { Model("hf:owner/name"); }, refuses("folder"));
  EXPECT_THAT([] { Model("synth:tiny", {.type = "q9"}); }, refuses("q9"));
  EXPECT_THAT([] { Model("synth:tiny", {.kv_type = "q8_0"}); }, refuses("cache type"));

  const Model model("synth:tiny");
  EXPECT_THAT([&] { Session(model, {.backend = "tpu"}); }, refuses("tpu"));
  EXPECT_THAT([&] { Session(model, {.threads = -1}); }, refuses("threads"));
  EXPECT_THAT([&] { Session(model, {.batch = 0}); }, refuses("batch"));
  EXPECT_THAT([&] { Session(model, {.context = model.context() + 1}); }, refuses("context"));
  EXPECT_THAT([&] { Session(model, {.sequences = 0}); }, refuses("sequences"));
}

TEST(Api, ACacheLargerThanMemoryIsUnavailable) {
  EXPECT_THROW(Session(Model("synth:tiny"), {.sequences = 1'000'000}), Unavailable);
}

TEST(Api, OptionsInEffectHaveNoZeros) {
  const Model model("synth:tiny");
  EXPECT_GE(Session(model).options().threads, 1);
  EXPECT_EQ(Session(model).options().context, model.context());
  EXPECT_EQ(Session(model, {.context = 5, .sequences = 2}).options().batch, 10);
}

TEST(Api, ASessionOutlivesItsModelAndMoves) {
  std::optional<Model> model("synth:tiny");
  const std::vector<Logits> expected = Session(*model).evaluate(prompt(3));
  Session first(*model);
  model.reset();
  Session second = std::move(first);
  EXPECT_EQ(bits(second.evaluate(prompt(3))), bits(expected));
}

TEST(Api, TheCallersRoundingModeNeitherMattersNorChanges) {
  const auto run = [] {
    return bits(Session(Model("synth:tiny", {.type = "q4_0"})).evaluate(prompt(9)));
  };
  const std::vector<uint32_t> expected = run();
  ASSERT_EQ(std::fesetround(FE_UPWARD), 0);
  const std::vector<uint32_t> found = run();
  const volatile float tiny = 1e-20F;
  const volatile float sum = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(sum, 1);
  EXPECT_EQ(found, expected);
}

TEST(Api, ThreadsShareAFreshModel) {
  const auto run = [](const Model& model) {
    const Token first = model.tokenize("a").back();
    return bits(Session(model, {.threads = 2, .batch = 4}).evaluate(prompt(30, 0, first)));
  };
  const Model shared("synth:tiny");
  std::vector<std::future<std::vector<uint32_t>>> runs(4);
  for (auto& result : runs) {
    result = std::async(std::launch::async, run, shared);
  }
  const std::vector<uint32_t> expected = run(Model("synth:tiny"));
  for (auto& result : runs) {
    EXPECT_EQ(result.get(), expected);
  }
}

}  // namespace
}  // namespace lockstep::engine
