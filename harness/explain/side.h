// One of the two setups that are compared, ready to run.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "engine/runtime/runtime.h"
#include "harness/setup/setup.h"

namespace lockstep {

/// For side A and side B.
template <typename Value>
using Both = std::array<Value, 2>;

inline constexpr Both<size_t> kSides = {0, 1};
inline constexpr Both<const char*> kSideNames = {"A", "B"};

struct Side {
  Setup setup;  ///< In effect.
  std::shared_ptr<Runtime> runtime;

  int64_t batch() const { return setup.batch(); }

  Side with_batch(int64_t batch) const {
    return {Setup(setup).set("batch", std::to_string(batch)), runtime};
  }
};

}  // namespace lockstep
