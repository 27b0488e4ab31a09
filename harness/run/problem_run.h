// Runs an op's problem on one backend, a batch at a time, in poisoned and guarded memory.
#pragma once

#include "harness/run/trials.h"

namespace lockstep {

struct OpRun {
  std::vector<float> values;  ///< The whole output, in token order.
  KernelSet kernels;
  Narrowing narrowing = Narrowing::kNone;
  std::string trespass;  ///< What a kernel wrote that it should not have; empty if nothing.
};

/// The type of the whole output. Throws an InputError if the op refuses the operands.
TensorType output_type(const Problem& problem);

OpRun run_problem(const Problem& problem, const OpCase& question, int64_t batch, Runtime& runtime);

}  // namespace lockstep
