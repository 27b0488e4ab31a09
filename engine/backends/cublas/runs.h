// Finds the runs of an attention call whose indices are on the GPU. The library's arguments depend
// on them, so the host must wait for them.
#pragma once

#include <array>

#include "engine/backends/attention_call.h"

namespace lockstep::cublas {

class RunFinder {
 public:
  explicit RunFinder(const KernelCall& call) : call_(call) {}

  /// Runs are asked for in order.
  AttentionCall::Run run_from(int64_t first);

 private:
  static constexpr int64_t kWindow = 1024;

  /// Brings `token` into the window, and returns its index there.
  int64_t fetch(int64_t token);

  const KernelCall& call_;
  int64_t start_ = -kWindow;
  std::array<int32_t, kWindow> positions_{};
  std::array<int32_t, kWindow> sequences_{};
};

}  // namespace lockstep::cublas
