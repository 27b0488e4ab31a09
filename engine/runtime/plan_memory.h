// The memory that a plan runs in: its weights, and one arena on each device. All of it is reserved
// here, for the plan's capacity, and no address ever changes.
#pragma once

#include <map>

#include "engine/runtime/plan.h"
#include "engine/runtime/weights.h"

namespace lockstep {

class PlanMemory {
 public:
  /// `plan` and `runtime` outlive it.
  PlanMemory(const Plan& plan, Runtime& runtime, Weights& weights);

  const Plan::Addresses& addresses() const { return addresses_; }

  /// `call`, of `step`, with its scratch and its dequantised weight, for `stream`.
  KernelCall complete(KernelCall call, const Step& step, Stream& stream) const;

 private:
  const Plan& plan_;
  Weights::Holdings weights_;
  std::map<Device*, Buffer> arenas_;
  Plan::Addresses addresses_;
};

}  // namespace lockstep
