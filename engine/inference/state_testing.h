// What the tests of a session's state share.
#pragma once

#include <gtest/gtest.h>

#include "engine/backends/registry.h"
#include "engine/inference/session.h"
#include "engine/math/random.h"
#include "engine/math/row_digest.h"

namespace lockstep::state_testing {

using Tokens = std::vector<Token>;
using Digests = std::vector<uint64_t>;

inline constexpr SessionLimits kRoomy{.batch = 100, .outputs = 100, .context = 384, .sequences = 3};

inline Tokens random_tokens(int64_t count, uint64_t seed = 1) {
  math::Random random(seed, "tokens");
  Tokens tokens(count);
  for (Token& token : tokens) {
    token = static_cast<Token>(random.below(500));
  }
  return tokens;
}

template <typename Element>
std::vector<Element> part(const std::vector<Element>& all, int64_t first, int64_t end) {
  return {all.begin() + first, all.begin() + end};
}

/// A session with its runtime. Dead cells hold NaN.
struct Rig {
  explicit Rig(Model& model, RuntimeOptions options = {}, const SessionLimits& limits = kRoomy)
      : runtime(standard_backends(), poisoned(std::move(options))),
        session(model, runtime, limits) {}

  static RuntimeOptions poisoned(RuntimeOptions options) {
    options.threads = 1;
    options.poison = true;
    return options;
  }

  /// The digest of each row of logits.
  Digests feed(int32_t sequence, const Tokens& tokens) {
    std::vector<BatchToken> batch;
    for (const Token token : tokens) {
      batch.push_back({token, sequence});
    }
    Digests digests;
    session.stream(batch, [&](Place, auto logits) { digests.push_back(math::row_digest(logits)); });
    return digests;
  }

  std::string state(int32_t sequence) { return serialise(session.save(sequence)); }

  Runtime runtime;
  Session session;
};

struct Hardware {
  const char* name;
  const char* backend;
  const char* library;
  const char* two_devices;
};

/// On CPU devices everywhere, and on the GPU where there is one.
class OnHardware : public testing::TestWithParam<Hardware> {
 protected:
  void SetUp() override {
    try {
      const Runtime runtime(standard_backends(), {.backend = GetParam().library});
    } catch (const Unavailable& error) {
      GTEST_SKIP() << error.what();
    }
  }

  /// On one device; and with the first layer on the host, and each of the others on a device.
  static std::vector<RuntimeOptions> placements() {
    return {{.backend = GetParam().backend},
            {.backend = GetParam().backend,
             .devices = GetParam().two_devices,
             .gpu_layers = 2,
             .tensor_split = "1/1"}};
  }
};

inline auto all_hardware() {
  return testing::Values(Hardware{"Cpu", "cpu", "blas", "cpu/cpu"},
                         Hardware{"Gpu", "cuda", "cublas", "cuda:0/cuda:0"});
}

inline std::string hardware_name(const testing::TestParamInfo<Hardware>& hardware) {
  return hardware.param.name;
}

}  // namespace lockstep::state_testing
