// Prefix reuse, truncation, saving and shifts, on CPU devices everywhere and on the GPU where there
// is one.
#include <cmath>
#include <cstring>
#include <map>

#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/digest.h"
#include "engine/base/testing.h"
#include "engine/formats/gguf.h"
#include "engine/inference/generate.h"
#include "engine/inference/state_testing.h"
#include "engine/math/random.h"
#include "engine/math/row_digest.h"
#include "engine/models/open.h"
#include "engine/models/synthetic.h"
#include "engine/runtime/transfer.h"
#include "engine/training/gradient_graph.h"

namespace lockstep::state_testing {
namespace {

using testing::HasSubstr;

/// Layers 0 and 3 are Llama's. Layer 1 has other heads, a window and a RoPE table of its own, and
/// layer 2 has the widest cells and no RoPE.
LayerConfig mixed_layer(const ModelConfig& config, int layer) {
  if (layer == 1) {
    const RopeTable table{.pairs = 8, .base = 100, .magnitude = 1.25F};
    return {.heads = 3,
            .kv_heads = 1,
            .head_dim = 48,
            .window = 70,
            .attention_scale = 0.1F,
            .rope = LayerRope{table, RopeStyle::kHalfSplit}};
  }
  if (layer == 2) {
    return {.heads = 3, .kv_heads = 3, .head_dim = 64, .attention_scale = 0.125F};
  }
  return kLlama.layer_config(config, layer);
}

Model mixed_model(DType kv_type) {
  static const Architecture kMixed = [] {
    Architecture architecture = kLlama;
    architecture.layer_config = mixed_layer;
    return architecture;
  }();
  ModelConfig config = read_config(open_model("synth:tiny"));
  config.layers = 4;
  return Model(make_synthetic(config, kMixed), kv_type, &kMixed);
}

/// Rotates each head of `keys` by `positions`, in float64.
std::vector<float> rotated(std::vector<float> keys, const LayerConfig& layer, int positions) {
  if (!layer.rope) {
    return keys;
  }
  const RopeTable& table = layer.rope->table;
  const bool adjacent = layer.rope->style == RopeStyle::kAdjacent;
  for (int64_t head = 0; head < std::ssize(keys); head += layer.head_dim) {
    for (int64_t pair = 0; pair < table.pairs; ++pair) {
      const double exponent = -static_cast<double>(pair) / static_cast<double>(table.pairs);
      const double angle = positions * std::pow(static_cast<double>(table.base), exponent);
      float& real = keys[head + (adjacent ? 2 * pair : pair)];
      float& imaginary = keys[head + (adjacent ? 2 * pair + 1 : pair + table.pairs)];
      const double x = real;
      const double y = imaginary;
      real = static_cast<float>(x * std::cos(angle) - y * std::sin(angle));
      imaginary = static_cast<float>(y * std::cos(angle) + x * std::sin(angle));
    }
  }
  return keys;
}

class State : public OnHardware {
 protected:
  Model model_{open_model("synth:tiny", DType::kQ8_0)};
  const Tokens text_ = random_tokens(200);
  const Digests plain_ = Rig(model_).feed(0, text_);
};

INSTANTIATE_TEST_SUITE_P(Session, State, all_hardware(), hardware_name);

TEST_P(State, APrefixOfALiveOrFinishedSequenceGivesTheColdBits) {
  for (const RuntimeOptions& options : placements()) {
    Rig rig(model_, options);
    for (const int64_t held : {1, 63, 64, 65, 128, 129}) {
      rig.session.clear();
      EXPECT_EQ(rig.session.reuse_prefix(0, text_), 0);
      rig.feed(0, part(text_, 0, held));
      EXPECT_EQ(rig.session.reuse_prefix(1, text_), held);
      EXPECT_EQ(rig.feed(1, part(text_, held, 140)), part(plain_, held, 140));
      EXPECT_EQ(rig.feed(0, {text_[held]}), Digests{plain_[held]});

      rig.session.clear(0);
      rig.session.clear(1);
      EXPECT_EQ(rig.session.reuse_prefix(2, part(text_, 0, held + 1)), held) << "a full hit";
      EXPECT_EQ(rig.feed(2, {text_[held]}), Digests{plain_[held]});
      EXPECT_EQ(rig.session.reuse_prefix(2, rig.session.tokens(2)), held) << "its own tokens";
    }
  }
}

TEST_P(State, ARollbackIntoASharedPageLeavesTheOtherSequenceAlone) {
  for (const RuntimeOptions& options : placements()) {
    Rig rig(model_, options);
    rig.feed(0, part(text_, 0, 150));
    for (const int64_t length : {149, 128, 127, 64, 10, 0}) {
      ASSERT_EQ(rig.session.reuse_prefix(1, text_), 150);
      rig.session.truncate(1, length);
      EXPECT_NE(rig.feed(1, random_tokens(8, 2)), part(plain_, length, length + 8));
      rig.session.truncate(1, length);
      EXPECT_EQ(rig.feed(1, {text_[length]}), Digests{plain_[length]});
    }
    EXPECT_EQ(rig.feed(0, part(text_, 150, 200)), part(plain_, 150, 200));
  }
}

TEST_P(State, SavedBytesAreTheSameEverywhereAndResumeAnywhere) {
  const Tokens text = random_tokens(300);
  for (const DType kv_type : {DType::kF16, DType::kF32}) {
    Model model(open_model("synth:tiny"), kv_type);
    Rig host(model);
    const Digests plain = host.feed(0, text);
    for (const int64_t length : {257, 129, 64, 1, 0}) {
      host.session.truncate(0, length);
      const std::string saved = host.state(0);
      for (const RuntimeOptions& options : placements()) {
        Rig rig(model, options);
        rig.feed(2, random_tokens(70, 2));
        rig.session.restore(2, parse_saved_sequence(saved));
        EXPECT_TRUE(rig.state(2) == saved) << length;
        EXPECT_EQ(rig.feed(2, part(text, length, length + 3)), part(plain, length, length + 3));
        EXPECT_EQ(rig.session.reuse_prefix(0, text), length + 3);
        rig.feed(1, part(text, 0, length));
        EXPECT_TRUE(rig.state(1) == saved) << length;
      }
    }
  }
}

TEST_P(State, AShiftGivesTheSameBitsEverywhereAndLeavesSharedPagesAlone) {
  const Tokens text = random_tokens(330);
  const auto shift_twice = [&](Rig& rig, int32_t sequence) {
    rig.session.shift(sequence, 70, 1);  // More cells than pass through the buffer at once.
    rig.feed(sequence, {5, 6});
    rig.session.shift(sequence, 64, 130);
    return std::pair(rig.feed(sequence, random_tokens(70, 2)), rig.state(sequence));
  };
  for (const char* name : {"synth:tiny", "synth:tiny-llama3", "synth:tiny-yarn"}) {
    Model model(open_model(name));
    Rig host(model);
    host.feed(0, text);
    const std::string before = host.state(0);
    const auto expected = shift_twice(host, 0);
    for (const RuntimeOptions& options : placements()) {
      Rig rig(model, options);
      rig.feed(1, text);
      ASSERT_EQ(rig.session.reuse_prefix(2, text), 329);
      rig.feed(2, {text.back()});
      EXPECT_TRUE(shift_twice(rig, 2) == expected) << name;
      EXPECT_TRUE(rig.state(1) == before) << name;
    }
  }
}

TEST_P(State, WindowsAndExpertsGoThroughEveryChangeOfState) {
  for (const char* name : {"synth:tiny-mistral", "synth:tiny-qwen3moe"}) {
    Model model(open_model(name, DType::kQ8_0));
    Rig host(model);
    host.feed(0, part(text_, 0, 130));
    host.session.shift(0, 3, 40);
    const Digests expected = host.feed(0, part(text_, 130, 140));
    for (RuntimeOptions options : placements()) {
      options.cpu_moe_layers = model.config().experts > 0 ? 1 : 0;
      Rig rig(model, options);
      rig.feed(0, part(text_, 0, 135));
      ASSERT_EQ(rig.session.reuse_prefix(1, text_), 135);
      rig.session.truncate(1, 100);
      rig.session.restore(2, rig.session.save(1));
      rig.feed(2, part(text_, 100, 130));
      rig.session.shift(2, 3, 40);
      EXPECT_EQ(rig.feed(2, part(text_, 130, 140)), expected) << name;
    }
  }
}

TEST_P(State, LayersOfDifferentShapesAreCopiedSavedAndRestored) {
  const Tokens text = random_tokens(300);
  for (const DType kv_type : {DType::kF16, DType::kF32}) {
    Model model = mixed_model(kv_type);
    Rig host(model);
    const Digests plain = host.feed(0, text);
    host.session.truncate(0, 290);
    const std::string saved = host.state(0);
    EXPECT_EQ(saved[8], 2) << "the format";
    for (const RuntimeOptions& options : placements()) {
      Rig rig(model, options);
      rig.session.restore(2, parse_saved_sequence(saved));
      EXPECT_TRUE(rig.state(2) == saved);
      ASSERT_EQ(rig.session.reuse_prefix(1, text), 290);
      EXPECT_EQ(rig.feed(1, part(text, 290, 300)), part(plain, 290, 300));
      rig.session.truncate(1, 100);
      EXPECT_EQ(rig.feed(1, part(text, 100, 110)), part(plain, 100, 110));
      EXPECT_EQ(rig.feed(2, part(text, 290, 300)), part(plain, 290, 300));
    }
  }
}

TEST_P(State, AShiftRotatesEachLayerByItsOwnTable) {
  Model model = mixed_model(DType::kF32);
  for (const RuntimeOptions& options : placements()) {
    Rig rig(model, options);
    rig.feed(0, random_tokens(300));
    const SavedSequence before = rig.session.save(0);
    rig.session.shift(0, 0, 7);
    for (int layer = 0; layer < 4; ++layer) {
      const LayerConfig& config = model.layers()[layer];
      const auto kept = [](const Tensor& all) { return Tensor(all.view().slice(0, 7, 293)); };
      const Tensor keys = rig.session.keys(0, layer);
      ASSERT_EQ(keys.shape(), Shape({293, config.kv_heads, config.head_dim}));
      EXPECT_THAT(keys.to_floats(),
                  testing::Pointwise(testing::FloatNear(config.rope ? 2e-6F : 0),
                                     rotated(kept(before.keys[layer]).to_floats(), config, -7)))
          << layer;
      EXPECT_TRUE(rig.session.values(0, layer).bytes() == kept(before.values[layer]).bytes());
    }
  }
}

// A conversion to F32 and back would turn every NaN into one, so the cells are read directly.
TEST_P(State, RestoredAndCopiedCellsKeepEveryBit) {
  struct CacheReader final : Observer {
    void before(const Node& node, const Kernel& /*kernel*/, const KernelCall& call) override {
      if (node.name() == "blk.1.cache_v") {
        cache = download(call.inputs[0], *call.stream);
      }
    }
    void after(const Node& /*node*/, const Kernel& /*kernel*/,
               const KernelCall& /*call*/) override {}
    Tensor cache;
  };
  constexpr uint16_t kSignallingNan = 0xFC01;
  for (const RuntimeOptions& options : placements()) {
    Rig rig(model_, options);
    rig.feed(0, part(text_, 0, 10));
    SavedSequence saved = rig.session.save(0);
    saved.values[1].values<uint16_t>()[5] = kSignallingNan;
    rig.session.clear();
    rig.session.restore(0, saved);
    ASSERT_EQ(rig.session.reuse_prefix(1, text_), 10);
    rig.feed(1, {text_[10]});
    CacheReader reader;
    rig.session.reevaluate(reader);
    EXPECT_EQ(std::ranges::count(reader.cache.values<uint16_t>(), kSignallingNan), 2);
    EXPECT_EQ(rig.session.save(1).values[1].values<uint16_t>()[5], 0x7E00) << "the saved NaN";
  }
}

TEST_P(State, WhatALibraryComputedServesNoPrefixInAnExactSession) {
  Rig library(model_, {.backend = GetParam().library});
  library.feed(0, part(text_, 0, 100));
  const SavedSequence saved = parse_saved_sequence(library.state(0));
  library.session.clear();
  library.session.restore(1, saved);
  EXPECT_EQ(library.session.reuse_prefix(0, text_), 100);

  Rig exact(model_, {.backend = GetParam().backend});
  exact.session.restore(1, saved);
  EXPECT_TRUE(exact.state(1) == serialise(saved));
  exact.feed(1, part(text_, 100, 150));
  EXPECT_EQ(exact.session.reuse_prefix(1, text_), 0);
  EXPECT_TRUE(exact.session.save(1).exact);
}

TEST_P(State, ASeedGivesTheSameTextEverywhere) {
  const auto text = [&](const RuntimeOptions& options, uint64_t seed, int64_t batch) {
    Runtime runtime(standard_backends(), options);
    const Generation generation{.count = 120,
                                .batch = batch,
                                .sampling = {.temperature = 1, .top_p = 0.9F, .seed = seed},
                                .shift = ContextShift{.context = 70, .keep = 4}};
    return generate(model_, runtime, part(text_, 0, 20), generation, [](Token) { return true; });
  };
  const Tokens expected = text({.threads = 1}, 1, 512);
  EXPECT_NE(text({.threads = 1}, 2, 512), expected);
  for (const RuntimeOptions& options : placements()) {
    EXPECT_EQ(text(Rig::poisoned(options), 1, 3), expected);
  }
}

TEST(Layers, ShareEqualRopeTablesAndSetTheirOwnAttention) {
  const Model model = mixed_model(DType::kF16);
  std::vector<std::string> tables;
  for (const KvState& layer : model.state_spec().kv) {
    tables.push_back(layer.rotation ? model.graph().node(layer.rotation->table).name() : "none");
  }
  EXPECT_THAT(tables, testing::ElementsAre("rope_table", "rope_table_1", "none", "rope_table"));

  const auto node = std::ranges::find(model.graph().nodes(), "blk.1.attention", &Node::name);
  EXPECT_EQ(std::get<Attention>(node->op).window, 70);
  EXPECT_EQ(std::get<Attention>(node->op).scale, 0.1F);
  EXPECT_THAT(refusal([&] { GradientGraph(model, 8, GradientsOf::kWeights); }),
              HasSubstr("the same attention window"));
}

// The first layer's keys depend on nothing but their tokens and positions.
TEST(Shift, GivesTheFirstLayerTheKeysOfTheNewPositionsUnderEveryKindOfRope) {
  for (const char* name : {"tiny", "tiny-qwen2", "tiny-qwen3", "tiny-llama3", "tiny-yarn"}) {
    Model model(open_model(std::string("synth:") + name), DType::kF32);
    Rig rig(model);
    Tokens tokens = random_tokens(200);
    rig.feed(0, tokens);
    rig.session.shift(0, 5, 101);
    tokens.erase(tokens.begin() + 5, tokens.begin() + 106);
    EXPECT_THAT(rig.session.tokens(0), testing::ElementsAreArray(tokens));
    rig.feed(1, tokens);
    EXPECT_THAT(rig.session.keys(0, 0).to_floats(),
                testing::Pointwise(testing::FloatNear(4e-6F), rig.session.keys(1, 0).to_floats()))
        << name;
    EXPECT_EQ(rig.session.values(0, 0).bytes(), rig.session.values(1, 0).bytes()) << name;
  }
}

TEST(Shift, RotatesTheKeysAndMovesTheValuesOfEveryLayer) {
  Model model(open_model("synth:tiny"), DType::kF32);
  Rig rig(model);
  rig.feed(0, random_tokens(100));
  const SavedSequence before = rig.session.save(0);
  rig.session.shift(0, 30, 7);
  for (int layer = 0; layer < 3; ++layer) {
    const std::vector<float> keys = rig.session.keys(0, layer).to_floats();
    std::vector<float> old_keys = before.keys[layer].to_floats();
    std::vector<float> values = before.values[layer].to_floats();
    constexpr int64_t kCell = 64;  // Two heads of 16 pairs.
    for (std::vector<float>* old : {&old_keys, &values}) {
      old->erase(old->begin() + 30 * kCell, old->begin() + 37 * kCell);
    }
    EXPECT_EQ(rig.session.values(0, layer).to_floats(), values);
    ASSERT_EQ(keys.size(), old_keys.size());
    EXPECT_EQ(part(keys, 0, 30 * kCell), part(old_keys, 0, 30 * kCell));
    for (size_t i = 30 * kCell; i < keys.size(); i += 2) {
      const double angle = -7 * std::pow(10000.0, -static_cast<double>(i % 32) / 32);
      const double x = old_keys[i];
      const double y = old_keys[i + 1];
      ASSERT_NEAR(keys[i], x * std::cos(angle) - y * std::sin(angle), 1e-6);
      ASSERT_NEAR(keys[i + 1], y * std::cos(angle) + x * std::sin(angle), 1e-6);
    }
  }
}

TEST(Shift, WhatItMovedNeverServesAPrefix) {
  Model model(open_model("synth:tiny"));
  Rig rig(model);
  rig.feed(0, random_tokens(200));
  rig.session.shift(0, 200, 0);
  rig.session.shift(0, 190, 10);
  EXPECT_FALSE(rig.session.shifted(0));
  rig.session.shift(0, 70, 20);
  rig.feed(0, random_tokens(30, 2));
  const SavedSequence saved = parse_saved_sequence(rig.state(0));
  EXPECT_EQ(rig.session.reuse_prefix(1, saved.tokens), 70) << "live";
  EXPECT_EQ(rig.session.reuse_prefix(0, saved.tokens), 70) << "finished";
  EXPECT_FALSE(rig.session.shifted(0));

  rig.session.clear();
  rig.session.restore(2, saved);
  EXPECT_EQ(rig.session.reuse_prefix(1, saved.tokens), 70) << "restored";
  EXPECT_EQ(rig.feed(1, part(saved.tokens, 70, 200)),
            part(Rig(model).feed(0, saved.tokens), 70, 200));
  rig.session.truncate(2, 71);
  EXPECT_TRUE(rig.session.shifted(2));
  rig.session.truncate(2, 70);
  EXPECT_FALSE(rig.session.shifted(2));
}

TEST(Session, RefusesBadChangesOfStateAndKeepsItsCache) {
  Model model(open_model("synth:tiny"));
  Rig rig(model, {}, {.context = 20});
  Session& session = rig.session;
  rig.feed(0, random_tokens(10));
  const std::string before = rig.state(0);
  EXPECT_THAT(refusal([&] { session.truncate(0, 11); }), HasSubstr("to 11 tokens: it has 10"));
  EXPECT_THAT(refusal([&] { session.truncate(0, -1); }), HasSubstr("to -1 tokens"));
  EXPECT_THAT(refusal([&] { session.truncate(1, 0); }), HasSubstr("sequence 1 is not among"));
  EXPECT_THAT(refusal([&] { session.shift(0, 4, 7); }), HasSubstr("keep 4 and discard 7"));
  EXPECT_THAT(refusal([&] { session.shift(0, -1, 2); }), HasSubstr("keep -1"));
  EXPECT_THAT(refusal([&] { session.shift(0, 2, -1); }), HasSubstr("discard -1"));
  EXPECT_THAT(refusal([&] { session.reuse_prefix(0, Tokens(21)); }), HasSubstr("context of 20"));
  EXPECT_THAT(refusal([&] { session.reuse_prefix(0, Tokens{515}); }), HasSubstr("token 515"));
  EXPECT_THAT(refusal([&] { session.save(-1); }), HasSubstr("sequence -1"));
  EXPECT_THAT(refusal([&] { session.keys(0, 3); }), HasSubstr("layer 3"));
  EXPECT_TRUE(rig.state(0) == before);

  Model gpt2(open_model("synth:tiny-gpt2"));
  Rig other(gpt2);
  const Digests plain = other.feed(0, {1, 2, 3});
  EXPECT_THAT(refusal([&] { other.session.shift(0, 0, 1); }), HasSubstr("has no RoPE"));
  EXPECT_EQ(other.session.reuse_prefix(1, Tokens{1, 2, 3}), 2);
  EXPECT_EQ(other.feed(1, {3}), Digests{plain[2]});
}

class Saved : public testing::Test {
 protected:
  static std::string saved_by(ModelSource source, DType kv_type = DType::kF16, int64_t count = 2) {
    Model model(std::move(source), kv_type);
    Rig rig(model);
    rig.feed(0, random_tokens(count));
    return rig.state(0);
  }

  /// What restoring comes to. A refusal must change nothing.
  std::string verdict(const std::string& bytes) {
    rig_.session.restore(0, own_);
    std::string result = refusal([&] { rig_.session.restore(0, parse_saved_sequence(bytes)); });
    EXPECT_TRUE(result == "accepted" || rig_.state(0) == good_);
    return result;
  }

  Model model_{open_model("synth:tiny")};
  Rig rig_{model_, {}, {.context = 5}};
  const std::string good_ = saved_by(open_model("synth:tiny"));
  const SavedSequence own_ = parse_saved_sequence(good_);
};

TEST_F(Saved, BelongsToAModelAndNotToItsFile) {
  const TemporaryFolder folder;
  write_gguf(open_model("synth:tiny"), folder / "tiny.gguf");
  EXPECT_EQ(verdict(saved_by(open_model(folder / "tiny.gguf"))), "accepted");

  EXPECT_THAT(verdict(saved_by(open_model("synth:tiny-gpt2"))), HasSubstr("a gpt2 model"));
  EXPECT_THAT(verdict(saved_by(open_model("synth:tiny", DType::kQ4_0))), HasSubstr("q4_0 weights"));
  EXPECT_THAT(verdict(saved_by(open_model("synth:tiny"), DType::kF32)), HasSubstr("cache of f32"));
  EXPECT_THAT(verdict(saved_by(open_model("synth:tiny"), DType::kF16, 6)),
              HasSubstr("6 tokens passes the session's context of 5"));

  ModelSource tuned = open_model("synth:tiny");
  tuned.tensors.at("blk.1.attn_k.weight") = tuned.tensors.at("blk.2.attn_k.weight");
  EXPECT_THAT(verdict(saved_by(tuned)), HasSubstr("another model than synth:tiny"));
  ModelSource edited = open_model("synth:tiny");
  TensorSource& keys = edited.tensors.at("blk.1.attn_k.weight");
  std::vector<std::byte> bytes = keys.read_all();
  bytes[3 * keys.type.row_bytes()] ^= std::byte{1};
  keys = source_from_bytes(keys.type, bytes);
  EXPECT_THAT(verdict(saved_by(edited)), HasSubstr("another model than synth:tiny"));
  ModelSource stretched = open_model("synth:tiny");
  stretched.metadata.set("llama.rope.freq_base", 20000.0F);
  EXPECT_THAT(verdict(saved_by(stretched)), HasSubstr("another model than synth:tiny"));
}

// The checksum covers every other byte, the model's fingerprint included.
TEST_F(Saved, KeepsTheBytesOfFormat1) {
  const std::map<std::string, std::string> checksums = {
      {"tiny", "c0188fc5dfc38454c71c625ee2e29ec9"},
      {"tiny-gpt2", "498b9e93423daae2f14111058a79eb77"},
      {"tiny-mistral", "be09391b68abb6f757dca0692b47c527"},
      {"tiny-qwen3moe", "54757a22014eb1cb9184a1cc340bce56"},
      {"tiny-yarn", "7daac38eb51de7db726076a2e49fbefd"},
  };
  for (const auto& [name, checksum] : checksums) {
    SavedSequence saved = parse_saved_sequence(saved_by(open_model("synth:" + name)));
    saved.model.fingerprint.resize(32);  // The digest of every weight follows.
    EXPECT_THAT(serialise(saved), testing::EndsWith(checksum)) << name;
  }
}

TEST_F(Saved, IsRefusedWhenCutShortOrDamagedAnywhere) {
  EXPECT_THAT(verdict("GGUF"), HasSubstr("not a saved sequence"));
  EXPECT_THAT(verdict(good_ + '\n'), HasSubstr("damaged"));
  for (size_t index = 0; index < good_.size(); ++index) {
    std::string flipped = good_;
    flipped[index] ^= 4;
    ASSERT_THAT(verdict(flipped), HasSubstr(index < 8    ? "not a saved sequence"
                                            : index < 16 ? "reads format"
                                            : index < 24 ? "should have"
                                                         : "checksum"));
    ASSERT_THAT(verdict(good_.substr(0, index)), HasSubstr(index < 8 ? "not a" : "cut short"));
  }
}

TEST(SavedPerTensor, IsRefusedWithAnotherShapeOfCell) {
  Model model = mixed_model(DType::kF16);
  Rig rig(model);
  rig.feed(0, {1, 2});
  const std::string good = rig.state(0);
  const std::string fingerprint = parse_saved_sequence(good).model.fingerprint;
  // Four integers and two tokens lie between the fingerprint and the first shape.
  const size_t shape = good.find(fingerprint) + fingerprint.size() + 40;
  const auto verdict = [&](int64_t heads, int64_t head_dim) {
    std::string bytes = good.substr(0, good.size() - 32);
    std::memcpy(&bytes[shape], &heads, sizeof(heads));
    std::memcpy(&bytes[shape + 8], &head_dim, sizeof(head_dim));
    bytes += Digest().add(bytes).hex();
    return refusal([&] { rig.session.restore(1, parse_saved_sequence(bytes)); });
  };
  EXPECT_EQ(verdict(2, 32), "accepted");
  EXPECT_THAT(verdict(1, 64), HasSubstr("is f16[2, 1, 64], but should be f16[2, 2, 32]"));
  EXPECT_THAT(verdict(0, 32), HasSubstr("its number of heads is 0"));
  EXPECT_THAT(verdict(2, int64_t{1} << 62), HasSubstr("its head dim is"));
  EXPECT_THAT(verdict(65536, 65536), HasSubstr("passes its end"));
}

TEST_F(Saved, IsCheckedEvenWithARightChecksum) {
  const size_t numbers = good_.find(own_.model.fingerprint) + own_.model.fingerprint.size();
  const auto with = [&](size_t offset, int64_t value) {
    std::string bytes = good_.substr(0, good_.size() - 32);
    std::memcpy(&bytes[offset], &value, sizeof(value));
    return bytes + Digest().add(bytes).hex();
  };
  EXPECT_EQ(verdict(with(numbers, 2)), "accepted");
  for (const size_t field :
       {24UL, numbers, numbers + 8, numbers + 16, numbers + 24, numbers + 32, numbers + 48}) {
    for (const int64_t value : {int64_t{-2}, int64_t{1000}, int64_t{1} << 62}) {
      EXPECT_NE(verdict(with(field, value)), "accepted") << field << ' ' << value;
    }
  }
  const size_t numerics = numbers + 40;
  EXPECT_THAT(verdict(with(numerics, -2)), HasSubstr("numerics version"));
  for (const int version : {kNumericsVersion, kNumericsVersion + 1}) {
    ASSERT_EQ(verdict(with(numerics, version)), "accepted");
    EXPECT_EQ(rig_.session.save(0).exact, version == kNumericsVersion);
  }
  SavedSequence longer = own_;
  longer.tokens.push_back(1);
  EXPECT_THAT(refusal([&] { rig_.session.restore(0, longer); }), HasSubstr("f16[3, 2, 32]"));
}

}  // namespace
}  // namespace lockstep::state_testing
