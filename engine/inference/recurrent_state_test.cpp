// The state of hybrid models: checkpoints, replays and saved bytes.
#include <gmock/gmock.h>

#include "engine/base/testing.h"
#include "engine/inference/state_testing.h"
#include "engine/models/open.h"

namespace lockstep::state_testing {
namespace {

using testing::HasSubstr;

class Hybrid : public OnHardware {
 protected:
  SessionLimits with_checkpoints(int64_t count) const {
    SessionLimits limits = kRoomy;
    limits.checkpoint_bytes = count * model_.state_spec().recurrent_bytes();
    return limits;
  }

  Model model_{open_model("synth:tiny-qwen35", DType::kQ8_0)};
  const Tokens text_ = random_tokens(200);
  const Digests plain_ = Rig(model_).feed(0, text_);
};

INSTANTIATE_TEST_SUITE_P(Session, Hybrid, all_hardware(), hardware_name);

/// Random calls on three sequences, each of which follows one of two texts that part at token 70.
class RandomCalls {
 public:
  RandomCalls(Model& model, Rig& rig, uint64_t seed) : rig_(rig), random_(seed, "calls") {
    texts_[0] = texts_[1] = random_tokens(140);
    texts_[1][70] ^= 1;
    plain_ = {Rig(model).feed(0, texts_[0]), Rig(model).feed(0, texts_[1])};
  }

  void call() {
    Session& session = rig_.session;
    const auto sequence = static_cast<int32_t>(random_.below(3));
    const int64_t length = session.length(sequence);
    const int64_t kind = random_.below(8);
    if (kind == 0) {
      session.truncate(sequence, random_.below(length + 1));
    } else if (kind == 1) {
      rig_.feed(sequence, random_tokens(1 + random_.below(4), length));
      session.truncate(sequence, length);
    } else if (kind == 2) {
      follows_[sequence] = random_.below(2);
      session.reuse_prefix(sequence, part(texts_[follows_[sequence]], 0, 1 + random_.below(140)));
    } else if (kind == 3) {
      const auto other = static_cast<int32_t>(random_.below(3));
      session.restore(other, parse_saved_sequence(rig_.state(sequence)));
      follows_[other] = follows_[sequence];
    } else if (kind == 4) {
      session.clear(sequence);
    }
    const int64_t first = session.length(sequence);
    const int64_t end = std::min<int64_t>(140, first + 1 + (random_.below(60) >> random_.below(6)));
    const int64_t text = follows_[sequence];
    ASSERT_EQ(rig_.feed(sequence, part(texts_[text], first, end)), part(plain_[text], first, end))
        << "after a call of kind " << kind;
  }

 private:
  Rig& rig_;
  math::Random random_;
  std::array<Tokens, 2> texts_;
  std::array<Digests, 2> plain_;
  std::array<int64_t, 3> follows_{};
};

TEST_P(Hybrid, AnyCallsGiveThePlainBitsWithAnyBudget) {
  for (const char* name : {"synth:tiny-qwen35", "synth:tiny-lfm2moe"}) {
    Model model(open_model(name, DType::kQ8_0));
    for (const RuntimeOptions& options : placements()) {
      for (const int64_t checkpoints : {0, 1, 24}) {
        SessionLimits limits{.batch = 33, .outputs = 33, .context = 144, .sequences = 3};
        limits.checkpoint_bytes = checkpoints * model.state_spec().recurrent_bytes();
        Rig rig(model, options, limits);
        RandomCalls calls(model, rig, checkpoints);
        for (int round = 0; round < 100 && !HasFailure(); ++round) {
          SCOPED_TRACE(fmt::format("{}, {} checkpoints, call {}", name, checkpoints, round));
          calls.call();
        }
      }
    }
  }
}

TEST_P(Hybrid, ARollbackReplaysOnlyTheAcceptedPartOfItsDraft) {
  Rig rig(model_, {.backend = GetParam().backend}, with_checkpoints(1));
  rig.feed(0, part(text_, 0, 100));
  for (int64_t length = 100; length < 130; length += 3) {
    rig.feed(0, {text_[length], text_[length + 1], text_[length + 2], 7, 7});
    rig.session.truncate(0, length + 3);
    EXPECT_EQ(rig.session.replayed_tokens(), length + 3 - 100);
  }
  EXPECT_EQ(rig.feed(0, {text_[130]}), Digests{plain_[130]});
}

TEST_P(Hybrid, ADraftModelThatDecodesSingleTokensReplaysEachOnce) {
  Rig rig(model_, {.backend = GetParam().backend}, with_checkpoints(1));
  for (int64_t length = 0; length < 30; length += 2) {
    for (const Token token : {text_[length], text_[length + 1], Token{7}, Token{7}}) {
      rig.feed(0, {token});
    }
    rig.session.truncate(0, length + 2);
  }
  EXPECT_EQ(rig.session.replayed_tokens(), 30);
  EXPECT_EQ(rig.feed(0, {text_[30]}), Digests{plain_[30]});
}

TEST_P(Hybrid, APrefixIsReplayedOnceAndTheEndOfASequenceNever) {
  Rig rig(model_, {.backend = GetParam().backend});
  rig.feed(0, part(text_, 0, 150));
  EXPECT_EQ(rig.session.reuse_prefix(1, text_), 150) << "a live sequence";
  rig.feed(1, part(text_, 150, 160));
  EXPECT_EQ(rig.session.reuse_prefix(1, text_), 160) << "the next turn";
  EXPECT_EQ(rig.session.replayed_tokens(), 0);
  for (const int32_t sequence : {1, 2, 1}) {
    EXPECT_EQ(rig.session.reuse_prefix(sequence, part(text_, 0, 121)), 120);
    EXPECT_EQ(rig.feed(sequence, part(text_, 120, 125)), part(plain_, 120, 125));
    EXPECT_EQ(rig.session.replayed_tokens(), 20) << "from the prompt's last chunk, and only once";
  }
}

TEST_P(Hybrid, CheckpointsKeepToTheirBudget) {
  const auto cache_bytes = [&](const SessionLimits& limits) {
    int64_t bytes = 0;
    const Rig rig(model_, {.backend = GetParam().backend}, limits);
    for (const auto& [name, device] : rig.session.footprint().devices) {
      bytes += device.kv_cache;
    }
    return bytes;
  };
  const int64_t each = model_.state_spec().recurrent_bytes();
  EXPECT_EQ(each, 2 * (3 * 256 + 4 * 32 * 32) * 4);
  SessionLimits limits = with_checkpoints(3);
  --limits.checkpoint_bytes;
  EXPECT_EQ(cache_bytes(limits) - cache_bytes(with_checkpoints(0)), 2 * each);
  EXPECT_EQ(cache_bytes(kRoomy) - cache_bytes(with_checkpoints(0)), 8 * kRoomy.sequences * each);
}

TEST_P(Hybrid, AReplayOnALibraryLeavesSharedCellsAlone) {
  Rig rig(model_, {.backend = GetParam().library}, with_checkpoints(0));
  for (const Token token : part(text_, 0, 130)) {
    rig.feed(0, {token});
  }
  const std::string before = rig.state(0);
  EXPECT_EQ(rig.session.reuse_prefix(1, part(text_, 0, 129)), 128);
  EXPECT_EQ(rig.session.replayed_tokens(), 128);
  EXPECT_EQ(rig.state(0), before);
}

TEST_P(Hybrid, WhatALibraryComputedReachesNoOtherSequence) {
  Rig library(model_, {.backend = GetParam().library});
  library.feed(0, part(text_, 0, 50));
  Rig rig(model_, {.backend = GetParam().backend});
  rig.feed(0, part(text_, 0, 90));
  rig.session.restore(1, library.session.save(0));
  const Digests foreign = rig.feed(1, part(text_, 50, 55));
  EXPECT_NE(foreign, part(plain_, 50, 55));
  rig.session.truncate(1, 52);
  EXPECT_EQ(rig.feed(1, part(text_, 52, 55)), part(foreign, 2, 5));
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(rig.session.reuse_prefix(2, part(text_, 0, 61 - round)), 60 - round);
    EXPECT_EQ(rig.feed(2, {text_[60 - round]}), Digests{plain_[60 - round]});
    rig.session.clear(1);
  }
}

TEST_P(Hybrid, SavedBytesAreTheSameEverywhere) {
  Rig host(model_);
  const std::string empty = host.state(0);
  host.feed(0, part(text_, 0, 70));
  const std::string saved = host.state(0);
  EXPECT_EQ(saved[8], 3) << "the format";
  for (const RuntimeOptions& options : placements()) {
    Rig rig(model_, options);
    rig.feed(1, random_tokens(9, 5));
    rig.session.clear(1);
    EXPECT_EQ(rig.state(1), empty);
    for (const Token token : part(text_, 0, 70)) {
      rig.feed(1, {token});
    }
    EXPECT_EQ(rig.state(1), saved);
  }
}

TEST_P(Hybrid, AShiftAndASequenceWithoutItsStatesAreRefused) {
  Rig rig(model_, {.backend = GetParam().backend});
  rig.feed(0, part(text_, 0, 20));
  EXPECT_THAT(refusal([&] { rig.session.shift(0, 1, 4); }), HasSubstr("its recurrent state"));
  SavedSequence saved = rig.session.save(0);
  saved.recurrent.pop_back();
  EXPECT_THAT(refusal([&] { rig.session.restore(0, parse_saved_sequence(serialise(saved))); }),
              HasSubstr("3 recurrent states are not the model's 4"));
  EXPECT_EQ(rig.feed(0, {text_[20]}), Digests{plain_[20]});
}

}  // namespace
}  // namespace lockstep::state_testing
