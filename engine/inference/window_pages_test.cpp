#include <gtest/gtest.h>

#include "engine/backends/registry.h"
#include "engine/inference/session.h"
#include "engine/math/random.h"
#include "engine/math/row_digest.h"
#include "engine/models/open.h"
#include "engine/runtime/footprint.h"

namespace lockstep {
namespace {

/// Two sequences that take turns at random, the second of them twice over.
std::vector<uint64_t> digests_of(Session& session) {
  math::Random random(0, "tokens");
  std::vector<uint64_t> digests;
  for (const int64_t count : {500, 300}) {
    std::vector<BatchToken> tokens(count);
    for (BatchToken& entry : tokens) {
      entry = {static_cast<Token>(random.below(500)), random.below(8) == 0 ? 0 : 1};
    }
    session.stream(tokens,
                   [&](Place, auto logits) { digests.push_back(math::row_digest(logits)); });
    session.clear(1);
  }
  return digests;
}

TEST(WindowPages, FewerPagesGiveTheSameBits) {
  Runtime runtime(standard_backends(), {.threads = 1});
  for (const char* name : {"synth:tiny-mistral", "synth:tiny-gpt-oss", "synth:tiny-gemma4"}) {
    Model model(open_model(name, {}));
    Session all(model, runtime, {64, 64, 512, 2});
    const std::vector<uint64_t> expected = digests_of(all);
    // With a window of 70, a batch of 60 just fits three pages, and one of 61 needs four.
    for (const int64_t batch : {1, 60, 61}) {
      Session few(model, runtime, {batch, batch, 512, 2, false});
      EXPECT_EQ(few.plan().capacity.window_pages, batch == 61 ? 8 : 6);
      EXPECT_EQ(digests_of(few), expected) << name << " at batch " << batch;
    }
  }
}

TEST(WindowPages, MemoryStopsGrowingWithTheContext) {
  Runtime runtime(standard_backends(), {.threads = 1});
  Model model(open_model("synth:tiny-mistral", {}));
  const auto cache_bytes = [&](int64_t context, bool revisits) {
    const Session session(model, runtime, {8, 8, context, 1, revisits});
    return footprint_of(session.plan()).devices.begin()->second.kv_cache;
  };
  EXPECT_EQ(cache_bytes(2048, false), cache_bytes(192, true));
  EXPECT_EQ(cache_bytes(2048, true), 8 * cache_bytes(256, true));
}

TEST(WindowPages, NothingReadsAPageThatIsGone) {
  Runtime runtime(standard_backends(), {.threads = 1});
  Model model(open_model("synth:tiny-mistral", {}));
  Session session(model, runtime, {8, 8, 512, 2, false});
  session.stream(std::vector<BatchToken>(300, {5}), [](Place, auto) {});
  EXPECT_THROW(session.truncate(0, 10), InputError);
  EXPECT_THROW(session.reuse_prefix(1, std::vector<Token>(100, 5)), InputError);
  EXPECT_THROW(session.save(0), InputError);
  EXPECT_THROW(session.shift(0, 1, 10), InputError);
  EXPECT_THROW(session.keys(0, 0), InputError);
  EXPECT_EQ(session.length(0), 300);
}

}  // namespace
}  // namespace lockstep
