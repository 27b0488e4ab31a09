// One fixed piece of work for a session, by which tests compare the ways of running it.
#pragma once

#include <gtest/gtest.h>

#include "engine/backends/registry.h"
#include "engine/inference/session.h"
#include "engine/math/random.h"
#include "engine/math/row_digest.h"

namespace lockstep {

inline constexpr SessionLimits kLimits{.batch = 40, .outputs = 40, .context = 200, .sequences = 2};

/// A prompt, then decoding across two pages' ends, in shapes that come back after others. Gives the
/// digest of each row of logits.
inline std::vector<uint64_t> exercise(Session& session) {
  math::Random random(1, "tokens");
  std::vector<uint64_t> digests;
  const auto evaluate = [&](int64_t count, bool outputs) {
    std::vector<BatchToken> batch;
    batch.reserve(count);
    for (int64_t index = 0; index < count; ++index) {
      batch.push_back({static_cast<Token>(random.below(500)), index % 5 == 1 ? 1 : 0, outputs});
    }
    session.stream(batch, [&](Place, auto logits) { digests.push_back(math::row_digest(logits)); });
  };
  session.clear();
  for (const int64_t count : {40, 17}) {
    evaluate(count, true);
  }
  for (int round = 0; round < 8; ++round) {
    for (const int64_t count : {1, 1, 2, 1, 8}) {
      evaluate(count, true);
    }
    evaluate(3, round % 2 == 0);
  }
  EXPECT_GT(session.length(0), 2 * kPageSize);
  return digests;
}

inline std::vector<uint64_t> digests_with(Model& model, const RuntimeOptions& options,
                                          const BackendRegistry& registry = standard_backends()) {
  Runtime runtime(registry, options);
  Session session(model, runtime, kLimits);
  return exercise(session);
}

}  // namespace lockstep
