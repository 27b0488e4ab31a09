// Runs an op's problem on one backend, a batch at a time, in poisoned and guarded memory.
#pragma once

#include "harness/run/trials.h"

namespace lockstep {

/// Which of a problem's tokens to run, and how.
struct RunManner {
  Layout layout = Layout::kContiguous;
  int64_t first = 0;
  int64_t tokens = 0;
  int64_t batch = 0;
  /// Otherwise only the first batch finds its scratch poisoned, which is quicker.
  bool poison_every_batch = true;
  /// Hears of each batch by its first token, and gives the observer of its library products.
  std::function<GemmObserver*(int64_t first)> observe;
};

struct OpRun {
  std::vector<float> values;  ///< The whole output, in token order.
  KernelSet kernels;
  std::vector<std::string> batch_kernels;  ///< The one that served each batch.
  Downcast downcast = Downcast::kNone;
  std::string trespass;  ///< What a kernel wrote that it should not have; empty if nothing.
};

/// A whole problem runs in one call, whichever tokens the manner names.
OpRun run_problem(const Problem& problem, const RunManner& manner, Runtime& runtime);

struct OpTiming {
  std::string kernel;
  double seconds = 0;  ///< Of one call.
};

/// All its tokens in one batch, `calls` times after one to warm up. Nothing is checked.
OpTiming time_problem(const Problem& problem, Layout layout, int64_t calls, Runtime& runtime);

}  // namespace lockstep
