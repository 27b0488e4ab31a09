// Runs some units of a workload, in the engine or in the oracle, and records layer outputs and
// logits.
#pragma once

#include "harness/measure/recording.h"
#include "harness/run/node_judge.h"
#include "harness/run/trials.h"
#include "harness/run/workload.h"

namespace lockstep {

/// Units [first, first + count) of a workload.
struct Window {
  const Workload& workload;
  int64_t first;
  int64_t count;
};

/// Replaces `recording`, and adds the kernels that ran to `kernels`. `judge` may be null.
void record_engine(Model& model, Runtime& runtime, int64_t batch, const Window& window,
                   NodeJudge* judge, Recording& recording, KernelSet& kernels);

/// The logits alone, with nothing watching the evaluation.
void record_plain(Model& model, Runtime& runtime, int64_t batch, const Window& window,
                  Recording& recording);

/// The float64 results, rounded to float32 at the very end.
void record_oracle(const Model& model, const Window& window, ThreadPool& pool,
                   Recording& recording);

}  // namespace lockstep
